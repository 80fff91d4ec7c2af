rule_files: [nvpath-fleet.rules.yml]

tests:
  # One host's path is down.
  - interval: 1m
    input_series:
      - {series: 'nvpath_path_info{job="nvpath",instance="a",volume="va",path="p",traddr="192.0.2.6"}', values: 1x5}
      - {series: 'nvpath_path_use{job="nvpath",instance="a",volume="va",path="p",use="down"}', values: 1x5}
      - {series: 'nvpath_path_info{job="nvpath",instance="b",volume="vb",path="p",traddr="192.0.2.6"}', values: 1x5}
      - {series: 'nvpath_path_use{job="nvpath",instance="b",volume="vb",path="p",use="in-use"}', values: 1x5}
    alert_rule_test:
      - eval_time: 3m
        alertname: NvpathOneHostSick
        exp_alerts:
          - exp_labels: {severity: warning, job: nvpath, instance: a}
            exp_annotations:
              summary: "Only a has trouble with a storage port that others use too."
              description: "Run nvpathctl doctor there, and check its NIC, cable and switch port."
      - eval_time: 3m
        alertname: NvpathFabricSick
      - eval_time: 3m
        alertname: NvpathStorageSick

  # One host's link is slow.
  - interval: 1m
    input_series:
      - {series: 'nvpath_path_info{job="nvpath",instance="a",volume="va",path="p",traddr="192.0.2.6"}', values: 1x5}
      - {series: 'nvpath_path_use{job="nvpath",instance="a",volume="va",path="p",use="in-use"}', values: 1x5}
      - {series: 'nvpath_rollback_breach_seconds{job="nvpath",instance="a",volume="va"}', values: 30x5}
      - {series: 'nvpath_rollback_likely_cause{job="nvpath",instance="a",volume="va",cause="network"}', values: 1x5}
      - {series: 'nvpath_path_info{job="nvpath",instance="b",volume="vb",path="p",traddr="192.0.2.6"}', values: 1x5}
      - {series: 'nvpath_path_use{job="nvpath",instance="b",volume="vb",path="p",use="in-use"}', values: 1x5}
    alert_rule_test:
      - eval_time: 3m
        alertname: NvpathOneHostSick
        exp_alerts:
          - exp_labels: {severity: warning, job: nvpath, instance: a}
            exp_annotations:
              summary: "Only a has trouble with a storage port that others use too."
              description: "Run nvpathctl doctor there, and check its NIC, cable and switch port."
      - eval_time: 3m
        alertname: NvpathFabricSick
      - eval_time: 3m
        alertname: NvpathStorageSick

  # A port is down for one host, and slow for another.
  - interval: 1m
    input_series:
      - {series: 'nvpath_path_info{job="nvpath",instance="a",volume="va",path="p",traddr="192.0.2.6"}', values: 1x5}
      - {series: 'nvpath_path_use{job="nvpath",instance="a",volume="va",path="p",use="down"}', values: 1x5}
      - {series: 'nvpath_path_info{job="nvpath",instance="b",volume="vb",path="p",traddr="192.0.2.6"}', values: 1x5}
      - {series: 'nvpath_path_use{job="nvpath",instance="b",volume="vb",path="p",use="in-use"}', values: 1x5}
      - {series: 'nvpath_rollback_breach_seconds{job="nvpath",instance="b",volume="vb"}', values: 30x5}
      - {series: 'nvpath_path_info{job="nvpath",instance="c",volume="vc",path="p",traddr="192.0.2.6"}', values: 1x5}
      - {series: 'nvpath_path_use{job="nvpath",instance="c",volume="vc",path="p",use="in-use"}', values: 1x5}
    alert_rule_test:
      - eval_time: 3m
        alertname: NvpathOneHostSick
      - eval_time: 3m
        alertname: NvpathFabricSick
      - eval_time: 3m
        alertname: NvpathStorageSick
        exp_alerts:
          - exp_labels: {severity: critical, job: nvpath, traddr: 192.0.2.6}
            exp_annotations:
              summary: "2 hosts have trouble with storage port 192.0.2.6."
              description: "Check that storage node's disks, load and link."

  # The network is slow for both.
  - interval: 1m
    input_series:
      - {series: 'nvpath_path_info{job="nvpath",instance="a",volume="va",path="p",traddr="192.0.2.6"}', values: 1x5}
      - {series: 'nvpath_path_use{job="nvpath",instance="a",volume="va",path="p",use="in-use"}', values: 1x5}
      - {series: 'nvpath_rollback_breach_seconds{job="nvpath",instance="a",volume="va"}', values: 30x5}
      - {series: 'nvpath_rollback_likely_cause{job="nvpath",instance="a",volume="va",cause="network"}', values: 1x5}
      - {series: 'nvpath_path_info{job="nvpath",instance="b",volume="vb",path="p",traddr="192.0.2.6"}', values: 1x5}
      - {series: 'nvpath_path_use{job="nvpath",instance="b",volume="vb",path="p",use="in-use"}', values: 1x5}
      - {series: 'nvpath_rollback_breach_seconds{job="nvpath",instance="b",volume="vb"}', values: 30x5}
      - {series: 'nvpath_rollback_likely_cause{job="nvpath",instance="b",volume="vb",cause="network"}', values: 1x5}
    alert_rule_test:
      - eval_time: 3m
        alertname: NvpathOneHostSick
      - eval_time: 3m
        alertname: NvpathFabricSick
        exp_alerts:
          - exp_labels: {severity: critical, job: nvpath}
            exp_annotations:
              summary: "2 hosts find the network slow or paused."
              description: "Look for pause frames, drops and route changes on the switches."
      - eval_time: 3m
        alertname: NvpathStorageSick

  # No other host needs the port, so nothing tells.
  - interval: 1m
    input_series:
      - {series: 'nvpath_path_info{job="nvpath",instance="a",volume="va",path="p",traddr="192.0.2.6"}', values: 1x5}
      - {series: 'nvpath_path_use{job="nvpath",instance="a",volume="va",path="p",use="down"}', values: 1x5}
      - {series: 'nvpath_path_info{job="nvpath",instance="b",volume="vb",path="p",traddr="192.0.2.6"}', values: 1x5}
      - {series: 'nvpath_path_use{job="nvpath",instance="b",volume="vb",path="p",use="other-network"}', values: 1x5}
    alert_rule_test:
      - eval_time: 3m
        alertname: NvpathOneHostSick
      - eval_time: 3m
        alertname: NvpathFabricSick
      - eval_time: 3m
        alertname: NvpathStorageSick
