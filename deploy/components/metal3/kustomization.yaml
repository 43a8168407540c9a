# What maintenance-lock needs for reboot.method = "Metal3", in place of its right to create Jobs.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
resources: [rbac.yaml]
patches:
  - target: {kind: Role, name: sickbay-reboot-jobs}
    patch: |
      - {op: replace, path: /rules, value: []}
