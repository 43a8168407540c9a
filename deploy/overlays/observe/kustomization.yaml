# For the first day: faults are recorded, with what would be done, and nothing is done.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [../all]
components: [../../components/dry-run]
