# Scrapes every member that runs with --metrics, as the daemon on this host lists them. See docs/metrics.md.
global:
  scrape_interval: 15s
  evaluation_interval: 15s

rule_files: [alerts.yml]

scrape_configs:
  # The alert rules and the dashboard expect this job name.
  - job_name: dmfpeer
    http_sd_configs:
      - url: http://127.0.0.1:7471/v1/sd
        refresh_interval: 15s
    relabel_configs:
      # The tag region=eu becomes the label tag_region="eu". The prefix keeps a tag from replacing a label.
      - action: labelmap
        regex: __meta_dmfpeer_(tag_.+)

  # The daemon of the URL above, only to know that it is up.
  - job_name: dmfpeer-discovery
    static_configs:
      - targets: ["127.0.0.1:7471"]
    metric_relabel_configs:
      - {action: drop, source_labels: [__name__], regex: .+}
