# An example. The rules expect the job to be called `leveret`.
global:
  scrape_interval: 15s
  evaluation_interval: 15s

rule_files:
  - alerts.yml

scrape_configs:
  - job_name: leveret
    # /metrics/per-object has a series for each queue, connection and channel. The rules work with either.
    metrics_path: /metrics
    # Every node, and not a load balancer: each shows only itself.
    static_configs:
      - targets: ["a.example:15692", "b.example:15692", "c.example:15692"]

  # The depths of one vhost's queues, under names that begin with `rabbitmq_detailed_`.
  - job_name: leveret-queues
    metrics_path: /metrics/detailed
    params:
      family: [queue_coarse_metrics, queue_consumer_count]
      vhost: [/]
    static_configs:
      - targets: ["a.example:15692", "b.example:15692", "c.example:15692"]
