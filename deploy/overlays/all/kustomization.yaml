# The four services and MongoDB.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - ../../cluster
  - ../../mongodb
  - ../../parts/health-monitor
  - ../../parts/fault-quarantine
  - ../../parts/node-drainer
  - ../../parts/maintenance-lock
