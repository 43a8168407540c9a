apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: sickbay-node-drainer-restart-act
  labels: {gpu.health/rights: act}
rules:
  - {apiGroups: [apps], resources: [deployments], verbs: [patch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: sickbay-node-drainer-restart-act
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: sickbay-node-drainer-restart-act}
subjects:
  - {kind: ServiceAccount, name: node-drainer, namespace: sickbay}
