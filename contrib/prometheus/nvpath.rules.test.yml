# promtool test rules nvpath.rules.test.yml
# In each case only "a" may fire, and not too early.
rule_files: [nvpath.rules.yml]
evaluation_interval: 1m
tests:
  - interval: 1m
    input_series:
      - {series: 'up{job="nvpath",instance="a"}', values: 0x30}
      - {series: 'up{job="nvpath",instance="b"}', values: 1x30}
    alert_rule_test:
      - eval_time: 0m
        alertname: NvpathDown
      - eval_time: 2m
        alertname: NvpathDown
        exp_alerts:
          - exp_labels: {severity: critical, job: nvpath, instance: a}
            exp_annotations:
              summary: "nvpathd does not answer."
              description: "Run systemctl status nvpathd. I/O waits while it is not running."

  - interval: 1m
    input_series:
      - {series: 'nvpath_volume_serving{volume="a",copy="none"}', values: 1x30}
      - {series: 'nvpath_volume_serving{volume="b",copy="none"}', values: 0x30}
      - {series: 'nvpath_volume_serving{volume="c",copy="none"}', values: 1x30}
      - {series: 'nvpath_volume_state{volume="c",state="detached"}', values: 1x30}
    alert_rule_test:
      - eval_time: 0m
        alertname: NvpathNotServing
      - eval_time: 2m
        alertname: NvpathNotServing
        exp_alerts:
          - exp_labels: {severity: critical, volume: a, copy: none}
            exp_annotations:
              summary: "No copy serves a."
              description: "Run nvpathctl status a for the cause and the remedy."

  - interval: 1m
    input_series:
      - {series: 'nvpath_volume_errors_total{volume="a"}', values: 0 0 0 4x30}
      - {series: 'nvpath_volume_errors_total{volume="b"}', values: 9x30}
    alert_rule_test:
      - eval_time: 2m
        alertname: NvpathIoErrors
      - eval_time: 4m
        alertname: NvpathIoErrors
        exp_alerts:
          - exp_labels: {severity: critical, volume: a}
            exp_annotations:
              summary: "Requests to a have failed."
              description: "Run nvpathctl status a for the cause and the remedy."

  - interval: 1m
    input_series:
      - {series: 'nvpath_volume_usable_paths{volume="a"}', values: 0x30}
      - {series: 'nvpath_volume_usable_paths{volume="b"}', values: 1x30}
    alert_rule_test:
      - eval_time: 0m
        alertname: NvpathNoPath
      - eval_time: 2m
        alertname: NvpathNoPath
        exp_alerts:
          - exp_labels: {severity: critical, volume: a}
            exp_annotations:
              summary: "No path of a is usable."
              description: "Run nvpathctl status a for the cause and the remedy."

  - interval: 1m
    input_series:
      - {series: 'nvpath_path_state{volume="a",path="p",state="live"}', values: 0x30}
      - {series: 'nvpath_path_state{volume="b",path="p",state="live"}', values: 1x30}
      - {series: 'nvpath_path_state{volume="b",path="q",state="live"}', values: 0x30}
      - {series: 'nvpath_path_use{volume="b",path="q",use="other-network"}', values: 1x30}
    alert_rule_test:
      - eval_time: 1m
        alertname: NvpathPathDown
      - eval_time: 3m
        alertname: NvpathPathDown
        exp_alerts:
          - exp_labels: {severity: warning, volume: a, path: p, state: live}
            exp_annotations:
              summary: "Path p of a is down."
              description: "Run nvpathctl status a for the cause and the remedy."

  - interval: 1m
    input_series:
      - {series: 'nvpath_path_reconnects_total{volume="a",path="p"}', values: 0+1x30}
      - {series: 'nvpath_path_reconnects_total{volume="b",path="p"}', values: 0 1x30}
    alert_rule_test:
      - eval_time: 2m
        alertname: NvpathPathFlapping
      - eval_time: 6m
        alertname: NvpathPathFlapping
        exp_alerts:
          - exp_labels: {severity: warning, volume: a, path: p}
            exp_annotations:
              summary: "Path p of a keeps reconnecting."
              description: "Check its cable and switch port, and run nvpathctl doctor."

  - interval: 1m
    input_series:
      - {series: 'nvpath_volume_latency_seconds_bucket{volume="a",op="write",le="0.01"}', values: 0+900x30}
      - {series: 'nvpath_volume_latency_seconds_bucket{volume="a",op="write",le="0.015"}', values: 0+980x30}
      - {series: 'nvpath_volume_latency_seconds_bucket{volume="a",op="write",le="0.025"}', values: 0+1000x30}
      - {series: 'nvpath_volume_latency_seconds_bucket{volume="a",op="write",le="+Inf"}', values: 0+1000x30}
      - {series: 'nvpath_volume_latency_seconds_bucket{volume="b",op="write",le="0.01"}', values: 0+900x30}
      - {series: 'nvpath_volume_latency_seconds_bucket{volume="b",op="write",le="0.015"}', values: 0+995x30}
      - {series: 'nvpath_volume_latency_seconds_bucket{volume="b",op="write",le="0.025"}', values: 0+1000x30}
      - {series: 'nvpath_volume_latency_seconds_bucket{volume="b",op="write",le="+Inf"}', values: 0+1000x30}
      - {series: 'nvpath_volume_latency_seconds_bucket{volume="b",op="read",le="0.01"}', values: 0+900x30}
      - {series: 'nvpath_volume_latency_seconds_bucket{volume="b",op="read",le="0.015"}', values: 0+980x30}
      - {series: 'nvpath_volume_latency_seconds_bucket{volume="b",op="read",le="0.025"}', values: 0+1000x30}
      - {series: 'nvpath_volume_latency_seconds_bucket{volume="b",op="read",le="+Inf"}', values: 0+1000x30}
    alert_rule_test:
      - eval_time: 5m
        alertname: NvpathWriteLatencyHigh
      - eval_time: 7m
        alertname: NvpathWriteLatencyHigh
        exp_alerts:
          - exp_labels: {severity: warning, volume: a, op: write}
            exp_annotations:
              summary: "The write p99 of a has been above 15 ms for 5 minutes."
              description: "Compare nvpath_copy_recent_latency_seconds of the two copies, then of the paths."

  - interval: 1m
    input_series:
      - {series: 'nvpath_copy_complete{volume="a",copy="remote"}', values: 0x30}
      - {series: 'nvpath_copy_complete{volume="b",copy="remote"}', values: 1x30}
      - {series: 'nvpath_copy_complete{volume="c",copy="remote"}', values: 0x30}
      - {series: 'nvpath_volume_rolled_back{volume="c"}', values: 1x30}
      - {series: 'nvpath_copy_complete{volume="d",copy="local"}', values: 0x30}
      - {series: 'nvpath_mirror_in_sync{volume="d"}', values: 1 0 0 1 0 0 1 0 0 1 0 0 1 0 0 1 0 0 1 0 0 1 0 0 1 0 0 1 0 0}
    alert_rule_test:
      - eval_time: 9m
        alertname: NvpathCopyIncomplete
      - eval_time: 11m
        alertname: NvpathCopyIncomplete
        exp_alerts:
          - exp_labels: {severity: warning, volume: a, copy: remote}
            exp_annotations:
              summary: "The remote copy of a is incomplete."
              description: "Run nvpathctl status a for the cause and the remedy."

  - interval: 1m
    input_series:
      - {series: 'nvpath_rollback_breach_seconds{volume="a"}', values: 0+50x30}
      - {series: 'nvpath_rollback_after_seconds{volume="a"}', values: 180x30}
      - {series: 'nvpath_rollback_breach_seconds{volume="b"}', values: 0+50x30}
      - {series: 'nvpath_rollback_after_seconds{volume="b"}', values: 180x30}
      - {series: 'nvpath_volume_rolled_back{volume="b"}', values: 1x30}
    alert_rule_test:
      - eval_time: 1m
        alertname: NvpathRollbackPending
      - eval_time: 2m
        alertname: NvpathRollbackPending
        exp_alerts:
          - exp_labels: {severity: warning, volume: a}
            exp_annotations:
              summary: "The remote of a is over its latency limit."
              description: "Fix the fabric, or hold the rollback off with nvpathctl maintenance a --for TIME."

  - interval: 1m
    input_series:
      - {series: 'nvpath_volume_rolled_back{volume="a"}', values: 0 0 1x30}
    alert_rule_test:
      - eval_time: 1m
        alertname: NvpathRolledBack
      - eval_time: 2m
        alertname: NvpathRolledBack
        exp_alerts:
          - exp_labels: {severity: critical, volume: a}
            exp_annotations:
              summary: "a has rolled back, and only its mirror is complete."
              description: "Read nvpathctl report a, fix the fabric, then run nvpathctl rollforward a."

  - interval: 1m
    input_series:
      - {series: 'nvpath_rollback_possible{volume="a"}', values: 0x30}
      - {series: 'nvpath_mirror_in_sync{volume="a"}', values: 0x30}
      - {series: 'nvpath_rollback_possible{volume="b"}', values: 0x30}
    alert_rule_test:
      - eval_time: 9m
        alertname: NvpathRollbackUnavailable
      - eval_time: 11m
        alertname: NvpathRollbackUnavailable
        exp_alerts:
          - exp_labels: {severity: warning, volume: a}
            exp_annotations:
              summary: "a cannot roll back."
              description: "Run nvpathctl status a for the cause and the remedy."

  - interval: 1m
    input_series:
      - {series: 'nvpath_nic_pause_frames_total{device="a",direction="rx",priority="3"}', values: 0+60000x30}
      - {series: 'nvpath_nic_pause_frames_total{device="a",direction="rx",priority="all"}', values: 0+60000x30}
      - {series: 'nvpath_nic_pause_frames_total{device="b",direction="rx",priority="3"}', values: 9000000 9000060 0+60x30}
    alert_rule_test:
      - eval_time: 2m
        alertname: NvpathPauseFramesGrowing
      - eval_time: 4m
        alertname: NvpathPauseFramesGrowing
        exp_alerts:
          - exp_labels: {severity: warning, device: a, direction: rx}
            exp_annotations:
              summary: "Pause frames (rx) are growing fast on a."
              description: "Run nvpathctl doctor. PFC belongs on the RoCE priority only, and the switch should mark ECN before it pauses."

  - interval: 1m
    input_series:
      - {series: 'nvpath_nic_retransmits_total{device="a",counter="packet_seq_err"}', values: 0+6000x30}
      - {series: 'nvpath_nic_retransmits_total{device="b",counter="packet_seq_err"}', values: 0+6x30}
    alert_rule_test:
      - eval_time: 5m
        alertname: NvpathRetransmitsGrowing
      - eval_time: 7m
        alertname: NvpathRetransmitsGrowing
        exp_alerts:
          - exp_labels: {severity: warning, device: a}
            exp_annotations:
              summary: "a keeps retransmitting."
              description: "The fabric is losing packets. Run nvpathctl doctor, and look for drops on the switch."

  - interval: 1m
    input_series:
      - {series: 'nvpath_volume_stalled_seconds{volume="a"}', values: 0 0 20 80x30}
      - {series: 'nvpath_volume_stalled_seconds{volume="b"}', values: 10x30}
    alert_rule_test:
      - eval_time: 2m
        alertname: NvpathIoStalled
      - eval_time: 4m
        alertname: NvpathIoStalled
        exp_alerts:
          - exp_labels: {severity: critical, volume: a}
            exp_annotations:
              summary: "I/O on a has been waiting for over 30 seconds."
              description: "Run nvpathctl status a for the cause and the remedy."

  - interval: 1m
    input_series:
      - {series: 'nvpath_mirror_copies_differ{volume="a"}', values: 0 0 0 1x30}
      - {series: 'nvpath_mirror_copies_differ{volume="b"}', values: 0x30}
      - {series: 'nvpath_mirror_in_doubt{volume="b"}', values: 1x30}
    alert_rule_test:
      - eval_time: 2m
        alertname: NvpathCopiesDiffer
      - eval_time: 4m
        alertname: NvpathCopiesDiffer
        exp_alerts:
          - exp_labels: {severity: critical, volume: a}
            exp_annotations:
              summary: "The copies of a differ."
              description: "Run nvpathctl status a for the cause and the remedy."

  - interval: 1m
    input_series:
      - {series: 'nvpath_mirror_reservation_conflict{volume="a"}', values: 0 0 0 1x30}
      - {series: 'nvpath_mirror_reservation_conflict{volume="b"}', values: 0x30}
    alert_rule_test:
      - eval_time: 2m
        alertname: NvpathReservationConflict
      - eval_time: 4m
        alertname: NvpathReservationConflict
        exp_alerts:
          - exp_labels: {severity: critical, volume: a}
            exp_annotations:
              summary: "Another host has reserved the namespace of a."
              description: "Run nvpathctl status a for the cause and the remedy."

  - interval: 1m
    input_series:
      - {series: 'nvpath_mirror_doubt_bytes{volume="a"}', values: 4096x40}
      - {series: 'nvpath_mirror_doubt_bytes{volume="b"}', values: 9000-100x40}
      - {series: 'nvpath_mirror_doubt_bytes{volume="c"}', values: 4096x40}
      - {series: 'nvpath_volume_rolled_back{volume="c"}', values: 1x40}
    alert_rule_test:
      - eval_time: 20m
        alertname: NvpathComparisonStuck
      - eval_time: 30m
        alertname: NvpathComparisonStuck
        exp_alerts:
          - exp_labels: {severity: warning, volume: a}
            exp_annotations:
              summary: "The copies of a are in doubt, and are not being compared."
              description: "Run nvpathctl status a for the cause and the remedy."

  - interval: 1m
    input_series:
      - {series: 'nvpath_mirror_local_slow{volume="a"}', values: 1x30}
      - {series: 'nvpath_mirror_local_slow{volume="b"}', values: 1 1 1 0x30}
    alert_rule_test:
      - eval_time: 5m
        alertname: NvpathMirrorDiskSlow
      - eval_time: 12m
        alertname: NvpathMirrorDiskSlow
        exp_alerts:
          - exp_labels: {severity: warning, volume: a}
            exp_annotations:
              summary: "The mirror disk of a is slow."
              description: "Run nvpathctl status a for the cause and the remedy."

  # A local copy that follows is not incomplete for being compared.
  - interval: 1m
    input_series:
      - {series: 'nvpath_copy_complete{volume="b",copy="local"}', values: 0x30}
      - {series: 'nvpath_mirror_in_sync{volume="b"}', values: 0x30}
      - {series: 'nvpath_mirror_in_doubt{volume="b"}', values: 1x30}
      - {series: 'nvpath_mirror_dirty_bytes{volume="b"}', values: 0x30}
    alert_rule_test:
      - eval_time: 20m
        alertname: NvpathCopyIncomplete

  - interval: 1m
    input_series:
      - {series: 'nvpath_label_state{volume="a",state="lost"}', values: _ 1x30}
      - {series: 'nvpath_label_state{volume="b",state="foreign"}', values: 1x30}
    alert_rule_test:
      - eval_time: 0m
        alertname: NvpathOwnershipLost
      - eval_time: 1m
        alertname: NvpathOwnershipLost
        exp_alerts:
          - exp_labels: {severity: critical, volume: a, state: lost}
            exp_annotations:
              summary: "Another host has taken a over."
              description: "Run nvpathctl status a for the cause and the remedy."

  - interval: 1m
    input_series:
      - {series: 'nvpath_label_state{volume="a",state="damaged"}', values: 1x30}
      - {series: 'nvpath_label_state{volume="b",state="unknown"}', values: 1x30}
    alert_rule_test:
      - eval_time: 0m
        alertname: NvpathLabelUnreadable
      - eval_time: 2m
        alertname: NvpathLabelUnreadable
        exp_alerts:
          - exp_labels: {severity: warning, volume: a, state: damaged}
            exp_annotations:
              summary: "The label of a is damaged."
              description: "Run nvpathctl status a for the cause and the remedy."

  - interval: 1m
    input_series:
      - {series: 'nvpath_volume_kernel_devices{volume="a"}', values: 1x30}
      - {series: 'nvpath_volume_kernel_devices{volume="b"}', values: 0x30}
    alert_rule_test:
      - eval_time: 0m
        alertname: NvpathKernelAttached
      - eval_time: 2m
        alertname: NvpathKernelAttached
        exp_alerts:
          - exp_labels: {severity: warning, volume: a}
            exp_annotations:
              summary: "The kernel has attached the namespace of a too."
              description: "Run nvpathctl status a for the cause and the remedy."

  - interval: 1m
    input_series:
      - {series: 'nvpath_journal_waits_total{volume="a"}', values: 0 0 0 4x30}
      - {series: 'nvpath_journal_waits_total{volume="b"}', values: 9x30}
    alert_rule_test:
      - eval_time: 2m
        alertname: NvpathJournalFull
      - eval_time: 4m
        alertname: NvpathJournalFull
        exp_alerts:
          - exp_labels: {severity: warning, volume: a}
            exp_annotations:
              summary: "Writes to a have waited for room in its journal."
              description: "Run nvpathctl status a for the cause and the remedy."

  - interval: 1m
    input_series:
      - {series: 'nvpath_copy_usable_paths{volume="a",copy="n"}', values: 0x30}
      - {series: 'nvpath_copy_usable_paths{volume="b",copy="n"}', values: 1x30}
      - {series: 'nvpath_copy_usable_paths{volume="b",copy="remote"}', values: 0x30}
      - {series: 'nvpath_copy_usable_paths{volume="c",copy="n"}', values: 0x30}
      - {series: 'nvpath_volume_state{volume="c",state="detached"}', values: 1x30}
    alert_rule_test:
      - eval_time: 0m
        alertname: NvpathCopyNoPath
      - eval_time: 2m
        alertname: NvpathCopyNoPath
        exp_alerts:
          - exp_labels: {severity: critical, volume: a, copy: "n"}
            exp_annotations:
              summary: "No path to copy n of a is usable."
              description: "Run nvpathctl status a for the cause and the remedy."

  - interval: 1m
    input_series:
      - {series: 'nvpath_copy_label_state{volume="a",copy="n",state="foreign"}', values: 1x30}
      - {series: 'nvpath_copy_label_state{volume="b",copy="n",state="owned"}', values: 1x30}
      - {series: 'nvpath_copy_label_state{volume="b",copy="remote",state="lost"}', values: 1x30}
    alert_rule_test:
      - eval_time: 0m
        alertname: NvpathCopyNotOwned
      - eval_time: 2m
        alertname: NvpathCopyNotOwned
        exp_alerts:
          - exp_labels: {severity: critical, volume: a, copy: "n", state: foreign}
            exp_annotations:
              summary: "The label on copy n of a is foreign."
              description: "Run nvpathctl status a for the cause and the remedy."

  - interval: 1m
    input_series:
      - {series: 'nvpath_mirror_moving{volume="a"}', values: 1x30}
      - {series: 'nvpath_mirror_copied_bytes_total{volume="a"}', values: 9x30}
      - {series: 'nvpath_mirror_moving{volume="b"}', values: 1x30}
      - {series: 'nvpath_mirror_copied_bytes_total{volume="b"}', values: 0+9x30}
      - {series: 'nvpath_mirror_moving{volume="c"}', values: 0x30}
      - {series: 'nvpath_mirror_copied_bytes_total{volume="c"}', values: 9x30}
    alert_rule_test:
      - eval_time: 9m
        alertname: NvpathMoveStuck
      - eval_time: 11m
        alertname: NvpathMoveStuck
        exp_alerts:
          - exp_labels: {severity: warning, volume: a}
            exp_annotations:
              summary: "The move of a is not advancing."
              description: "Run nvpathctl status a for the cause and the remedy."

  - interval: 1m
    input_series:
      - {series: 'nvpath_copy_complete{volume="a",copy="n"}', values: 0x30}
      - {series: 'nvpath_copy_complete{volume="b",copy="n"}', values: 0x30}
      - {series: 'nvpath_mirror_in_sync{volume="b"}', values: 1x30}
    alert_rule_test:
      - eval_time: 9m
        alertname: NvpathCopyIncomplete
      - eval_time: 11m
        alertname: NvpathCopyIncomplete
        exp_alerts:
          - exp_labels: {severity: warning, volume: a, copy: "n"}
            exp_annotations:
              summary: "The n copy of a is incomplete."
              description: "Run nvpathctl status a for the cause and the remedy."

  # A standby raises nothing, and does not silence the same volume on its owner.
  - interval: 1m
    input_series:
      - {series: 'nvpath_volume_standby{instance="b",volume="v"}', values: 1x40}
      - {series: 'nvpath_volume_state{instance="b",volume="v",state="waiting"}', values: 1x40}
      - {series: 'nvpath_volume_serving{instance="b",volume="v",copy="none"}', values: 1x40}
      - {series: 'nvpath_volume_usable_paths{instance="b",volume="v"}', values: 0x40}
      - {series: 'nvpath_path_state{instance="b",volume="v",path="p",state="live"}', values: 0x40}
      - {series: 'nvpath_label_state{instance="b",volume="v",state="lost"}', values: 1x40}
      - {series: 'nvpath_mirror_reservation_conflict{instance="b",volume="v"}', values: 1x40}
      - {series: 'nvpath_mirror_doubt_bytes{instance="b",volume="v"}', values: 512x40}
      - {series: 'nvpath_mirror_in_sync{instance="b",volume="v"}', values: 0x40}
      - {series: 'nvpath_copy_complete{instance="b",volume="v",copy="remote"}', values: 0x40}
      - {series: 'nvpath_copy_complete{instance="b",volume="v",copy="local"}', values: 0x40}
      - {series: 'nvpath_copy_usable_paths{instance="b",volume="v",copy="n"}', values: 0x40}
      - {series: 'nvpath_copy_label_state{instance="b",volume="v",copy="n",state="foreign"}', values: 1x40}
      - {series: 'nvpath_rollback_possible{instance="b",volume="v"}', values: 0x40}
      - {series: 'nvpath_rollback_breach_seconds{instance="b",volume="v"}', values: 100x40}
      - {series: 'nvpath_rollback_after_seconds{instance="b",volume="v"}', values: 180x40}
      - {series: 'nvpath_volume_standby{instance="a",volume="v"}', values: 0x40}
      - {series: 'nvpath_volume_serving{instance="a",volume="v",copy="none"}', values: 1x40}
    promql_expr_test:
      - expr: count by (alertname, instance) (ALERTS)
        eval_time: 40m
        exp_samples: [{labels: '{alertname="NvpathNotServing",instance="a"}', value: 1}]
