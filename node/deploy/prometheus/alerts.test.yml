# For `promtool test rules`. In each case all is well for ten minutes, and the alert fires once its wait is over.
rule_files:
  - alerts.yml

tests:
  - interval: 1m
    input_series:
      - {series: 'up{job="leveret", instance="a"}', values: 1x9 0x30}
    alert_rule_test:
      - {alertname: LeveretDown, eval_time: 11m}
      - alertname: LeveretDown
        eval_time: 14m
        exp_alerts:
          - exp_labels: {job: leveret, instance: a, severity: critical}
            exp_annotations: {summary: "a does not answer scrapes"}

  - interval: 1m
    input_series:
      - {series: 'leveret_ready{job="leveret", instance="a"}', values: 0x40}
      - {series: 'leveret_drained{job="leveret", instance="a"}', values: 1x9 0x30}
      - {series: 'leveret_ready{job="leveret", instance="b"}', values: 0x40}
      - {series: 'leveret_site_role{job="leveret", instance="b", role="standby"}', values: 1x40}
    alert_rule_test:
      - {alertname: LeveretNotReady, eval_time: 14m}
      - alertname: LeveretNotReady
        eval_time: 17m
        exp_alerts:
          - exp_labels: {job: leveret, instance: a, severity: warning}
            exp_annotations: {summary: "a takes no clients; /api/health/checks/ready-to-serve-clients says why"}

  - interval: 1m
    input_series:
      - {series: 'leveret_drained{job="leveret", instance="a"}', values: 0x9 1x70}
    alert_rule_test:
      - {alertname: LeveretLeftInMaintenance, eval_time: 69m}
      - alertname: LeveretLeftInMaintenance
        eval_time: 72m
        exp_alerts:
          - exp_labels: {job: leveret, instance: a, severity: warning}
            exp_annotations: {summary: "a is still drained; `leveret cluster revive` ends that"}

  - interval: 1m
    input_series:
      - {series: 'rabbitmq_unreachable_cluster_peers_count{job="leveret", instance="a"}', values: 0x9 1x30}
    alert_rule_test:
      - {alertname: LeveretPeerUnreachable, eval_time: 14m}
      - alertname: LeveretPeerUnreachable
        eval_time: 17m
        exp_alerts:
          - exp_labels: {job: leveret, instance: a, severity: warning}
            exp_annotations: {summary: "a does not reach every member of its cluster"}

  - interval: 1m
    input_series:
      - {series: 'leveret_metadata_majority{job="leveret", instance="a"}', values: 1x9 0x30}
    alert_rule_test:
      - {alertname: LeveretMetadataMajorityLost, eval_time: 10m}
      - alertname: LeveretMetadataMajorityLost
        eval_time: 13m
        exp_alerts:
          - exp_labels: {job: leveret, instance: a, severity: critical}
            exp_annotations: {summary: "a is cut off from the majority, and can declare nothing"}

  - interval: 1m
    input_series:
      - {series: 'leveret_replicas_without_majority{job="leveret", instance="a"}', values: 0x9 2x30}
    alert_rule_test:
      - {alertname: LeveretQueueMajorityLost, eval_time: 10m}
      - alertname: LeveretQueueMajorityLost
        eval_time: 13m
        exp_alerts:
          - exp_labels: {job: leveret, instance: a, severity: critical}
            exp_annotations: {summary: "a has replicas of queues that lack a majority, and so confirm nothing"}

  - interval: 1m
    input_series:
      - {series: 'leveret_replica_max_lag_entries{job="leveret", instance="a"}', values: 40x9 5000x30}
    alert_rule_test:
      - {alertname: LeveretReplicaLagging, eval_time: 19m}
      - alertname: LeveretReplicaLagging
        eval_time: 22m
        exp_alerts:
          - exp_labels: {job: leveret, instance: a, severity: warning}
            exp_annotations: {summary: "a leads a queue whose follower does not keep up"}

  - interval: 1m
    input_series:
      - {series: 'leveret_replica_missing_messages{job="leveret", instance="a"}', values: 900-100x6 300x33}
    alert_rule_test:
      - {alertname: LeveretRepairStalled, eval_time: 19m}
      - alertname: LeveretRepairStalled
        eval_time: 22m
        exp_alerts:
          - exp_labels: {job: leveret, instance: a, severity: warning}
            exp_annotations: {summary: "a lacks messages, and is not getting them from other replicas"}

  - interval: 1m
    input_series:
      - {series: 'rabbitmq_alarms_memory_used_watermark{job="leveret", instance="a"}', values: 0x9 1x30}
    alert_rule_test:
      - {alertname: LeveretMemoryAlarm, eval_time: 10m}
      - alertname: LeveretMemoryAlarm
        eval_time: 13m
        exp_alerts:
          - exp_labels: {job: leveret, instance: a, severity: critical}
            exp_annotations: {summary: "a is over its memory limit, so publishers are blocked"}

  - interval: 1m
    input_series:
      - {series: 'rabbitmq_alarms_free_disk_space_watermark{job="leveret", instance="a"}', values: 0x9 1x30}
    alert_rule_test:
      - {alertname: LeveretDiskAlarm, eval_time: 10m}
      - alertname: LeveretDiskAlarm
        eval_time: 13m
        exp_alerts:
          - exp_labels: {job: leveret, instance: a, severity: critical}
            exp_annotations: {summary: "a is short of disk space, so publishers are blocked"}

  - interval: 1m
    input_series:
      - {series: 'rabbitmq_disk_space_available_bytes{job="leveret", instance="a"}', values: 100000x9 95000-1000x70}
      - {series: 'rabbitmq_disk_space_available_limit_bytes{job="leveret", instance="a"}', values: 50x80}
    alert_rule_test:
      - {alertname: LeveretDiskFilling, eval_time: 39m}
      - alertname: LeveretDiskFilling
        eval_time: 42m
        exp_alerts:
          - exp_labels: {job: leveret, instance: a, severity: warning}
            exp_annotations: {summary: "a will have a disk alarm within 6 hours at this rate"}

  - interval: 1m
    input_series:
      - {series: 'rabbitmq_process_open_fds{job="leveret", instance="a"}', values: 700x9 900x30}
      - {series: 'rabbitmq_process_max_fds{job="leveret", instance="a"}', values: 1000x40}
    alert_rule_test:
      - {alertname: LeveretFileDescriptorsLow, eval_time: 19m}
      - alertname: LeveretFileDescriptorsLow
        eval_time: 22m
        exp_alerts:
          - exp_labels: {job: leveret, instance: a, severity: warning}
            exp_annotations: {summary: "a has used four fifths of its file descriptors"}

  - interval: 1m
    input_series:
      - {series: 'leveret_sync_latency_seconds_bucket{job="leveret", instance="a", le="0.1"}', values: 0+100x9 900x30}
      - {series: 'leveret_sync_latency_seconds_bucket{job="leveret", instance="a", le="0.5"}', values: 0+100x40}
      - {series: 'leveret_sync_latency_seconds_bucket{job="leveret", instance="a", le="+Inf"}', values: 0+100x40}
    alert_rule_test:
      - {alertname: LeveretSlowDisk, eval_time: 19m}
      - alertname: LeveretSlowDisk
        eval_time: 22m
        exp_alerts:
          - exp_labels: {job: leveret, instance: a, severity: warning}
            exp_annotations: {summary: "a takes over 250 ms for one journal write in a hundred"}

  - interval: 1m
    input_series:
      - {series: 'leveret_confirm_latency_seconds_bucket{job="leveret", instance="a", le="0.5"}', values: 0+100x9 900x30}
      - {series: 'leveret_confirm_latency_seconds_bucket{job="leveret", instance="a", le="2.5"}', values: 0+100x40}
      - {series: 'leveret_confirm_latency_seconds_bucket{job="leveret", instance="a", le="+Inf"}', values: 0+100x40}
    alert_rule_test:
      - {alertname: LeveretSlowConfirms, eval_time: 19m}
      - alertname: LeveretSlowConfirms
        eval_time: 22m
        exp_alerts:
          - exp_labels: {job: leveret, instance: a, severity: warning}
            exp_annotations: {summary: "a takes over 1 s for one confirm in a hundred"}

  - interval: 1m
    input_series:
      - {series: 'leveret_queue_dead_letters_pending{job="leveret", instance="a"}', values: 0x9 3x40}
    alert_rule_test:
      - {alertname: LeveretDeadLettersStuck, eval_time: 39m}
      - alertname: LeveretDeadLettersStuck
        eval_time: 42m
        exp_alerts:
          - exp_labels: {job: leveret, instance: a, severity: warning}
            exp_annotations: {summary: "a holds dead letters that their targets do not take"}

  - interval: 1m
    input_series:
      - {series: 'leveret_link_down{job="leveret", instance="a"}', values: 0x9 1x30}
    alert_rule_test:
      - {alertname: LeveretLinkDown, eval_time: 19m}
      - alertname: LeveretLinkDown
        eval_time: 22m
        exp_alerts:
          - exp_labels: {job: leveret, instance: a, severity: warning}
            exp_annotations: {summary: "a has a shovel or a federation link that cannot connect"}

  - interval: 1m
    input_series:
      - {series: 'leveret_link_blocked{job="leveret", instance="a"}', values: 0x9 1x30}
    alert_rule_test:
      - {alertname: LeveretLinkBlocked, eval_time: 19m}
      - alertname: LeveretLinkBlocked
        eval_time: 22m
        exp_alerts:
          - exp_labels: {job: leveret, instance: a, severity: warning}
            exp_annotations: {summary: "a has a link whose destination does not take its messages"}

  - interval: 1m
    input_series:
      - {series: 'rabbitmq_global_messages_unroutable_dropped_total{job="leveret", instance="a"}', values: 7x9 8+1x30}
    alert_rule_test:
      - {alertname: LeveretUnroutableMessages, eval_time: 19m}
      - alertname: LeveretUnroutableMessages
        eval_time: 22m
        exp_alerts:
          - exp_labels: {job: leveret, instance: a, severity: warning}
            exp_annotations: {summary: "a drops messages that reach no queue"}

  - interval: 1m
    input_series:
      - {series: 'leveret_standby_lag_seconds{job="leveret", instance="a"}', values: 0x9 90+60x30}
      - {series: 'leveret_standby_lag_seconds{job="leveret", instance="b"}', values: 70x40}
    alert_rule_test:
      - {alertname: LeveretStandbyBehind, eval_time: 14m}
      - alertname: LeveretStandbyBehind
        eval_time: 17m
        exp_alerts:
          - exp_labels: {job: leveret, severity: critical}
            exp_annotations: {summary: "The standby is over a minute behind its primary; `leveret standby status` says why"}

  - interval: 1m
    input_series:
      - {series: 'leveret_standby_connected{job="leveret", instance="a"}', values: 1x9 0x70}
      - {series: 'leveret_standby_connected{job="leveret", instance="b"}', values: 0x80}
      - {series: 'leveret_standby_incomplete_queues{job="leveret", instance="a"}', values: 0x80}
    alert_rule_test:
      - {alertname: LeveretStandbyIncomplete, eval_time: 69m}
      - alertname: LeveretStandbyIncomplete
        eval_time: 72m
        exp_alerts:
          - exp_labels: {job: leveret, severity: warning}
            exp_annotations: {summary: "The standby has no primary, or has yet to copy some queue whole"}

  - interval: 1m
    input_series:
      - {series: 'leveret_standby_set_aside_files{job="leveret", instance="a"}', values: 0x9 2x9}
    alert_rule_test:
      - {alertname: LeveretDataSetAside, eval_time: 9m}
      - alertname: LeveretDataSetAside
        eval_time: 11m
        exp_alerts:
          - exp_labels: {job: leveret, instance: a, severity: warning}
            exp_annotations: {summary: "a has set aside what the primary lacks; `leveret standby status` lists it"}
