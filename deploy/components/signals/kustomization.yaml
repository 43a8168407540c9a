# What node-drainer needs to send a signal: the right to run a command in any pod.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
resources: [rbac.yaml]
