# Name your own hosts. The policy's [metrics] must have the daemons listen where Prometheus can reach them.
global:
  scrape_interval: 15s
  evaluation_interval: 15s
rule_files: [alerts.yml]
alerting:
  alertmanagers:
    - static_configs: [{targets: ["localhost:9093"]}]
scrape_configs:
  - job_name: sguard-controller
    static_configs: [{targets: ["controller:9467"]}]
  - job_name: sguard-node
    static_configs: [{targets: ["open1:9466", "open2:9466", "secure1:9466", "secure2:9466"]}]
