global:
  scrape_interval: 5s
  evaluation_interval: 5s
rule_files: [alerts.yaml]
scrape_configs:
  - job_name: cql-throttle
    static_configs:
      - targets: ["proxy:9180"]
