# For a small test cluster: one replica of everything, which can run on a quarantined node.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [../all]
components: [../../components/single-mongodb]
replicas:
  - {name: fault-quarantine, count: 1}
  - {name: node-drainer, count: 1}
  - {name: maintenance-lock, count: 1}
