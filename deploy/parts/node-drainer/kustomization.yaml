# node-drainer alone, to combine with another base.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [../../node-drainer]
components: [../without-shared]
