apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - deployment.yaml
  - service.yaml
  - disruption-budget.yaml
  - service-monitor.yaml # Needs the Prometheus Operator.
images:
  - name: gadserve
    newName: registry.example.com/gadserve
    newTag: 0.1.0
