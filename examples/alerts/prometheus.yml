global:
  scrape_interval: 15s
  evaluation_interval: 15s

rule_files: [rules.yml]

scrape_configs:
  - job_name: orderloom
    authorization:
      # A file that holds the key made by `orderloom keys create --role viewer`.
      credentials_file: viewer.key
    static_configs:
      # Every process. One without the web role listens if it is given --port.
      - targets: ["127.0.0.1:8000"]
