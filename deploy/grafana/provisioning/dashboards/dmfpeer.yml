apiVersion: 1

providers:
  - name: dmfpeer
    type: file
    options:
      path: /etc/grafana/provisioning/dashboards
