# Prometheus under docker-compose.yml. It shares the router's network, where port 7471 leads to the first peer.
global:
  scrape_interval: 15s
  evaluation_interval: 15s

rule_files: [alerts.yml]

scrape_configs:
  - job_name: dmfpeer
    http_sd_configs:
      - url: http://127.0.0.1:7471/v1/sd
        refresh_interval: 5s
