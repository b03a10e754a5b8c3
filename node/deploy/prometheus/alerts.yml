# Alerts for Leveret. They work with aggregated metrics and with per-object ones.
groups:
  - name: leveret
    rules:
      - alert: LeveretDown
        expr: up{job="leveret"} == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} does not answer scrapes"

      - alert: LeveretNotReady
        expr: >-
          leveret_ready == 0 unless leveret_drained == 1
          unless on (job, instance) leveret_site_role{role="standby"} == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} takes no clients; /api/health/checks/ready-to-serve-clients says why"

      - alert: LeveretLeftInMaintenance
        expr: leveret_drained == 1
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} is still drained; `leveret cluster revive` ends that"

      - alert: LeveretPeerUnreachable
        expr: rabbitmq_unreachable_cluster_peers_count{job="leveret"} > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} does not reach every member of its cluster"

      - alert: LeveretMetadataMajorityLost
        expr: leveret_metadata_majority == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} is cut off from the majority, and can declare nothing"

      - alert: LeveretQueueMajorityLost
        expr: sum by (job, instance) (leveret_replicas_without_majority) > 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} has replicas of queues that lack a majority, and so confirm nothing"

      - alert: LeveretReplicaLagging
        expr: leveret_replica_max_lag_entries > 1000
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} leads a queue whose follower does not keep up"

      - alert: LeveretRepairStalled
        expr: |
          sum by (job, instance) (leveret_replica_missing_messages) > 0
          and sum by (job, instance) (delta(leveret_replica_missing_messages[5m])) >= 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} lacks messages, and is not getting them from other replicas"

      - alert: LeveretMemoryAlarm
        expr: rabbitmq_alarms_memory_used_watermark{job="leveret"} == 1
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} is over its memory limit, so publishers are blocked"

      - alert: LeveretDiskAlarm
        expr: rabbitmq_alarms_free_disk_space_watermark{job="leveret"} == 1
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} is short of disk space, so publishers are blocked"

      - alert: LeveretDiskFilling
        expr: |
          predict_linear(rabbitmq_disk_space_available_bytes{job="leveret"}[1h], 6 * 3600)
          < rabbitmq_disk_space_available_limit_bytes
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} will have a disk alarm within 6 hours at this rate"

      - alert: LeveretFileDescriptorsLow
        expr: rabbitmq_process_open_fds{job="leveret"} / rabbitmq_process_max_fds > 0.8
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} has used four fifths of its file descriptors"

      - alert: LeveretSlowDisk
        expr: histogram_quantile(0.99, rate(leveret_sync_latency_seconds_bucket[5m])) > 0.25
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} takes over 250 ms for one journal write in a hundred"

      - alert: LeveretSlowConfirms
        expr: histogram_quantile(0.99, rate(leveret_confirm_latency_seconds_bucket[5m])) > 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} takes over 1 s for one confirm in a hundred"

      - alert: LeveretDeadLettersStuck
        expr: sum by (job, instance) (leveret_queue_dead_letters_pending) > 0
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} holds dead letters that their targets do not take"

      - alert: LeveretLinkDown
        expr: sum by (job, instance) (leveret_link_down) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} has a shovel or a federation link that cannot connect"

      - alert: LeveretLinkBlocked
        expr: sum by (job, instance) (leveret_link_blocked) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} has a link whose destination does not take its messages"

      - alert: LeveretUnroutableMessages
        expr: sum by (job, instance) (rate(rabbitmq_global_messages_unroutable_dropped_total{job="leveret"}[5m])) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} drops messages that reach no queue"

      - alert: LeveretStandbyBehind
        # A node that does not follow for its site knows only the time that was last recorded.
        expr: min by (job) (leveret_standby_lag_seconds) > 60
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "The standby is over a minute behind its primary; `leveret standby status` says why"

      - alert: LeveretStandbyIncomplete
        expr: >-
          min by (job) (leveret_standby_incomplete_queues) > 0
          or max by (job) (leveret_standby_connected) == 0
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: "The standby has no primary, or has yet to copy some queue whole"

      - alert: LeveretDataSetAside
        expr: leveret_standby_set_aside_files > 0
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} has set aside what the primary lacks; `leveret standby status` lists it"
