# health-monitor alone, to combine with another base.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [../../health-monitor]
components: [../without-shared]
