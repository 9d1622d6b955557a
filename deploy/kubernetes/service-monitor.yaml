apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  name: gadserve
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: gadserve
  endpoints:
    - {port: http, path: /metrics, interval: 15s}
