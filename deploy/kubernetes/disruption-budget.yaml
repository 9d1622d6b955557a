apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: gadserve
spec:
  maxUnavailable: 1
  selector:
    matchLabels:
      app.kubernetes.io/name: gadserve
