# Makes each version of a config an immutable ConfigMap, named with a hash of its content.
# A change is then a rollout, which kubectl rollout undo takes back.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
patches:
  - target:
      kind: ConfigMap
      name: health-monitor|fault-quarantine|node-drainer|maintenance-lock
    # A generator's options cannot bring back a suffix that a base has turned off. This can.
    patch: |
      kind: ConfigMap
      metadata:
        name: any
        annotations: {internal.config.kubernetes.io/needsHashSuffix: enabled}
      immutable: true
  # The election's Lease is named like the ConfigMap, so kustomize would add the hash to it here.
  - target:
      kind: Role
      namespace: sickbay
      name: sickbay-fault-quarantine|sickbay-maintenance-lock
    patch: |
      - {op: test, path: /rules/2/resources, value: [leases]}
      - {op: remove, path: /rules/2/resourceNames}
