apiVersion: 1
providers:
  - name: bytemill
    type: file
    options: {path: /etc/grafana/dashboards}
