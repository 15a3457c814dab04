global:
  scrape_interval: 10s
  evaluation_interval: 10s

rule_files: [alerts.yml]

scrape_configs:
  - job_name: bytemill
    static_configs:
      - targets: ["bytemill-a:8000", "bytemill-b:8000"]
