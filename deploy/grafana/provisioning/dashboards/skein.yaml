apiVersion: 1

providers:
  - name: skein
    folder: skein
    type: file
    options:
      path: /etc/grafana/dashboards
