# Alerts for nvpathd, scraped under the job name "nvpath".
groups:
  - name: nvpath
    rules:
      - alert: NvpathDown
        expr: up{job="nvpath"} == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "nvpathd does not answer."
          description: "Run systemctl status nvpathd. I/O waits while it is not running."

      - alert: NvpathNotServing
        expr: |
          nvpath_volume_serving{copy="none"} == 1
          unless ignoring (copy, state) nvpath_volume_state{state="detached"}
          unless on (job, instance, volume) nvpath_volume_standby == 1
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "No copy serves {{ $labels.volume }}."
          description: "Run nvpathctl status {{ $labels.volume }} for the cause and the remedy."

      - alert: NvpathIoErrors
        expr: increase(nvpath_volume_errors_total[5m]) > 0
        labels: {severity: critical}
        annotations:
          summary: "Requests to {{ $labels.volume }} have failed."
          description: "Run nvpathctl status {{ $labels.volume }} for the cause and the remedy."

      - alert: NvpathIoStalled
        expr: nvpath_volume_stalled_seconds > 30
        labels: {severity: critical}
        annotations:
          summary: "I/O on {{ $labels.volume }} has been waiting for over 30 seconds."
          description: "Run nvpathctl status {{ $labels.volume }} for the cause and the remedy."

      - alert: NvpathCopiesDiffer
        expr: nvpath_mirror_copies_differ == 1
        labels: {severity: critical}
        annotations:
          summary: "The copies of {{ $labels.volume }} differ."
          description: "Run nvpathctl status {{ $labels.volume }} for the cause and the remedy."

      - alert: NvpathReservationConflict
        expr: |
          nvpath_mirror_reservation_conflict == 1
          unless on (job, instance, volume) nvpath_volume_standby == 1
        labels: {severity: critical}
        annotations:
          summary: "Another host has reserved the namespace of {{ $labels.volume }}."
          description: "Run nvpathctl status {{ $labels.volume }} for the cause and the remedy."

      - alert: NvpathOwnershipLost
        expr: |
          nvpath_label_state{state="lost"} == 1
          unless on (job, instance, volume) nvpath_volume_standby == 1
        labels: {severity: critical}
        annotations:
          summary: "Another host has taken {{ $labels.volume }} over."
          description: "Run nvpathctl status {{ $labels.volume }} for the cause and the remedy."

      - alert: NvpathLabelUnreadable
        expr: nvpath_label_state{state=~"damaged|newer|missing"} == 1
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: "The label of {{ $labels.volume }} is {{ $labels.state }}."
          description: "Run nvpathctl status {{ $labels.volume }} for the cause and the remedy."

      - alert: NvpathKernelAttached
        expr: nvpath_volume_kernel_devices > 0
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: "The kernel has attached the namespace of {{ $labels.volume }} too."
          description: "Run nvpathctl status {{ $labels.volume }} for the cause and the remedy."

      - alert: NvpathJournalFull
        expr: increase(nvpath_journal_waits_total[15m]) > 0
        labels: {severity: warning}
        annotations:
          summary: "Writes to {{ $labels.volume }} have waited for room in its journal."
          description: "Run nvpathctl status {{ $labels.volume }} for the cause and the remedy."

      - alert: NvpathComparisonStuck
        expr: |
          nvpath_mirror_doubt_bytes > 0 and changes(nvpath_mirror_doubt_bytes[5m]) == 0
          unless nvpath_mirror_copies_differ == 1 unless nvpath_volume_rolled_back == 1
          unless on (job, instance, volume) nvpath_volume_standby == 1
        for: 25m
        labels: {severity: warning}
        annotations:
          summary: "The copies of {{ $labels.volume }} are in doubt, and are not being compared."
          description: "Run nvpathctl status {{ $labels.volume }} for the cause and the remedy."

      - alert: NvpathMirrorDiskSlow
        expr: nvpath_mirror_local_slow == 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "The mirror disk of {{ $labels.volume }} is slow."
          description: "Run nvpathctl status {{ $labels.volume }} for the cause and the remedy."

      - alert: NvpathNoPath
        expr: |
          nvpath_volume_usable_paths == 0
          unless ignoring (state) nvpath_volume_state{state="detached"}
          unless on (job, instance, volume) nvpath_volume_standby == 1
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "No path of {{ $labels.volume }} is usable."
          description: "Run nvpathctl status {{ $labels.volume }} for the cause and the remedy."

      - alert: NvpathCopyNoPath
        expr: |
          nvpath_copy_usable_paths{copy!="remote"} == 0
          unless on (job, instance, volume) nvpath_volume_state{state="detached"}
          unless on (job, instance, volume) nvpath_volume_standby == 1
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "No path to copy {{ $labels.copy }} of {{ $labels.volume }} is usable."
          description: "Run nvpathctl status {{ $labels.volume }} for the cause and the remedy."

      - alert: NvpathCopyNotOwned
        expr: |
          nvpath_copy_label_state{copy!="remote",state=~"foreign|lost|damaged|newer|missing"} == 1
          unless on (job, instance, volume) nvpath_volume_state{state="detached"}
          unless on (job, instance, volume) nvpath_volume_standby == 1
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "The label on copy {{ $labels.copy }} of {{ $labels.volume }} is {{ $labels.state }}."
          description: "Run nvpathctl status {{ $labels.volume }} for the cause and the remedy."

      - alert: NvpathMoveStuck
        expr: |
          nvpath_mirror_moving == 1 and changes(nvpath_mirror_copied_bytes_total[5m]) == 0
          unless on (job, instance, volume) nvpath_volume_state{state="detached"}
          unless on (job, instance, volume) nvpath_volume_standby == 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "The move of {{ $labels.volume }} is not advancing."
          description: "Run nvpathctl status {{ $labels.volume }} for the cause and the remedy."

      - alert: NvpathPathDown
        expr: |
          nvpath_path_state{state="live"} == 0
          unless ignoring (state, use) nvpath_path_use{use="other-network"} == 1
          unless on (job, instance, volume) nvpath_volume_standby == 1
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: "Path {{ $labels.path }} of {{ $labels.volume }} is down."
          description: "Run nvpathctl status {{ $labels.volume }} for the cause and the remedy."

      - alert: NvpathPathFlapping
        expr: increase(nvpath_path_reconnects_total[15m]) > 3
        labels: {severity: warning}
        annotations:
          summary: "Path {{ $labels.path }} of {{ $labels.volume }} keeps reconnecting."
          description: "Check its cable and switch port, and run nvpathctl doctor."

      - alert: NvpathWriteLatencyHigh
        expr: histogram_quantile(0.99, rate(nvpath_volume_latency_seconds_bucket{op="write"}[2m])) > 0.015
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "The write p99 of {{ $labels.volume }} has been above 15 ms for 5 minutes."
          description: "Compare nvpath_copy_recent_latency_seconds of the two copies, then of the paths."

      - alert: NvpathCopyIncomplete
        expr: |
          (
            nvpath_copy_complete{copy="remote"} == 0 unless ignoring (copy) nvpath_volume_rolled_back == 1
            or
            nvpath_copy_complete{copy!="remote"} == 0 unless ignoring (copy) max_over_time(nvpath_mirror_in_sync[5m]) == 1
            unless ignoring (copy) (nvpath_mirror_in_doubt == 1 and min_over_time(nvpath_mirror_dirty_bytes[5m]) == 0)
          )
          unless on (job, instance, volume) nvpath_volume_standby == 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "The {{ $labels.copy }} copy of {{ $labels.volume }} is incomplete."
          description: "Run nvpathctl status {{ $labels.volume }} for the cause and the remedy."

      - alert: NvpathRollbackPending
        expr: |
          nvpath_rollback_breach_seconds > nvpath_rollback_after_seconds / 3
          unless nvpath_volume_rolled_back == 1
          unless ignoring (mode) nvpath_rollback_mode{mode="off"} == 1
          unless on (job, instance, volume) nvpath_volume_standby == 1
        labels: {severity: warning}
        annotations:
          summary: "The remote of {{ $labels.volume }} is over its latency limit."
          description: "Fix the fabric, or hold the rollback off with nvpathctl maintenance {{ $labels.volume }} --for TIME."

      - alert: NvpathRolledBack
        expr: nvpath_volume_rolled_back == 1
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.volume }} has rolled back, and only its mirror is complete."
          description: "Read nvpathctl report {{ $labels.volume }}, fix the fabric, then run nvpathctl rollforward {{ $labels.volume }}."

      - alert: NvpathRollbackUnavailable
        expr: |
          nvpath_rollback_possible == 0 and nvpath_mirror_in_sync
          unless nvpath_volume_rolled_back == 1
          unless ignoring (mode) nvpath_rollback_mode{mode="off"} == 1
          unless on (job, instance, volume) nvpath_volume_standby == 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.volume }} cannot roll back."
          description: "Run nvpathctl status {{ $labels.volume }} for the cause and the remedy."

      - alert: NvpathPauseFramesGrowing
        expr: max without (counter, priority) (rate(nvpath_nic_pause_frames_total[2m])) > 100
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: "Pause frames ({{ $labels.direction }}) are growing fast on {{ $labels.device }}."
          description: "Run nvpathctl doctor. PFC belongs on the RoCE priority only, and the switch should mark ECN before it pauses."

      - alert: NvpathRetransmitsGrowing
        expr: max without (counter, direction, priority) (rate(nvpath_nic_retransmits_total[2m])) > 10
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.device }} keeps retransmitting."
          description: "The fabric is losing packets. Run nvpathctl doctor, and look for drops on the switch."
