# Alerts that compare several hosts, scraped under one job. Load nvpath.rules.yml too.
groups:
  - name: nvpath-fleet
    rules:
      - record: nvpath:port_paths:needed
        expr: |
          nvpath_path_info
          unless ignoring (transport, traddr, trsvcid, use) nvpath_path_use{use=~"drained|other-network"}
          unless on (job, instance, volume) nvpath_volume_standby == 1

      - record: nvpath:port_users:any
        expr: max by (job, instance, traddr) (nvpath:port_paths:needed)

      # A breach is about the volume's own node, whose paths have no copy label.
      - record: nvpath:port_trouble:any
        expr: |
          max by (job, instance, traddr) (
            nvpath:port_paths:needed and ignoring (transport, traddr, trsvcid, use)
              nvpath_path_use{use=~"down|slow|suspect|held-down|last-resort"}
            or
            nvpath:port_paths:needed{copy=""} and on (job, instance, volume) nvpath_rollback_breach_seconds > 0
          )

      - record: nvpath:hosts_with_network_trouble:count
        expr: |
          count by (job) (max by (job, instance) (
            nvpath_rollback_likely_cause{cause="network"} == 1 or nvpath_nic_pause_storm == 1
          ))

      - alert: NvpathOneHostSick
        expr: |
          max by (job, instance) (
            nvpath:port_trouble:any
            and on (job, traddr) count by (job, traddr) (nvpath:port_trouble:any) == 1
            and on (job, traddr) count by (job, traddr) (nvpath:port_users:any) > 1
          )
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: "Only {{ $labels.instance }} has trouble with a storage port that others use too."
          description: "Run nvpathctl doctor there, and check its NIC, cable and switch port."

      - alert: NvpathFabricSick
        expr: nvpath:hosts_with_network_trouble:count > 1
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $value }} hosts find the network slow or paused."
          description: "Look for pause frames, drops and route changes on the switches."

      - alert: NvpathStorageSick
        expr: |
          count by (job, traddr) (nvpath:port_trouble:any) > 1
          unless on (job) nvpath:hosts_with_network_trouble:count > 1
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $value }} hosts have trouble with storage port {{ $labels.traddr }}."
          description: "Check that storage node's disks, load and link."
