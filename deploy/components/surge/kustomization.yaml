# The base has the rights for singleReplica.strategy = "Surge", so this adds nothing.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
resources: []
