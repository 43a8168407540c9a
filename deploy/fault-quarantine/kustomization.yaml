apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - ../cluster
  - ../mongodb
  - rbac.yaml
  - deployment.yaml
configMapGenerator:
  - name: fault-quarantine
    namespace: sickbay
    files: [config.toml]
    options:
      disableNameSuffixHash: true # so that an edit reloads, and restarts nothing
      labels:
        app.kubernetes.io/name: fault-quarantine
        app.kubernetes.io/part-of: sickbay
