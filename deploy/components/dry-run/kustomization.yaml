# Runs the controllers with --dry-run and takes away their rights to act. List it last.
# The monitor runs as usual: it changes nothing, and the others need its faults.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
patches:
  - target:
      kind: Deployment
      labelSelector: app.kubernetes.io/part-of=sickbay
    patch: |
      - {op: add, path: /spec/template/spec/containers/0/args/-, value: --dry-run}
  # Emptied and not left out, because kubectl apply would leave an earlier install's in place.
  - target:
      labelSelector: gpu.health/rights=act
    patch: |
      - {op: replace, path: /rules, value: []}
