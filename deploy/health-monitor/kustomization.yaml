apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - ../cluster
  - ../mongodb
  - daemonset.yaml
configMapGenerator:
  - name: health-monitor
    namespace: sickbay
    files: [config.toml]
    options:
      disableNameSuffixHash: true # so that an edit reloads, and restarts nothing
      labels:
        app.kubernetes.io/name: health-monitor
        app.kubernetes.io/part-of: sickbay
