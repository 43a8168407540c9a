apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: sickbay-node-drainer-signals
  labels: {gpu.health/rights: act}
rules:
  - {apiGroups: [""], resources: [pods/exec], verbs: [get, create]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: sickbay-node-drainer-signals
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: sickbay-node-drainer-signals}
subjects:
  - {kind: ServiceAccount, name: node-drainer, namespace: sickbay}
