apiVersion: v1
kind: Service
metadata:
  name: gadserve # Becomes the `job` label that the alerts select.
  labels:
    app.kubernetes.io/name: gadserve
spec:
  selector:
    app.kubernetes.io/name: gadserve
  ports:
    - {name: http, port: 8000, targetPort: http}
