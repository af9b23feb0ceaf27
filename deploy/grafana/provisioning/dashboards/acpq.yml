apiVersion: 1
providers:
  - name: acpq
    folder: acpq
    type: file
    options: {path: /etc/grafana/dashboards}
