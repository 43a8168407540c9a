# maintenance-lock alone, to combine with another base.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [../../maintenance-lock]
components: [../without-shared]
