# Takes out what every base brings, because kustomize refuses an object that comes twice.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
patches:
  - target:
      labelSelector: app.kubernetes.io/component in (shared, database)
    patch: |
      $patch: delete
      kind: Any
      metadata: {name: any}
