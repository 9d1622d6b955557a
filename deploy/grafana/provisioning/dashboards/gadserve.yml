apiVersion: 1
providers:
  - name: gadserve
    type: file
    options:
      path: /etc/grafana/dashboards
