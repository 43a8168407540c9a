# What every service needs. Each base includes it, always with the same content.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - namespaces.yaml
  - priority.yaml
  - policy.yaml
  - viewer.yaml
  - operator.yaml
labels:
  - pairs:
      app.kubernetes.io/part-of: sickbay
      app.kubernetes.io/component: shared
