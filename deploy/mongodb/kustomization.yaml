# A replica set of three. Its pods make the key, the users and their Secrets: see roles.toml.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - rbac.yaml
  - network.yaml
  - statefulset.yaml
labels:
  - pairs:
      app.kubernetes.io/name: sickbay-mongodb
      app.kubernetes.io/part-of: sickbay
      app.kubernetes.io/component: database
