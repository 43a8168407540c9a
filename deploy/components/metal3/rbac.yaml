apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: sickbay-maintenance-lock-metal3
  labels: {gpu.health/rights: act}
rules:
  - {apiGroups: [metal3.io], resources: [baremetalhosts], verbs: [get, patch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: sickbay-maintenance-lock-metal3
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: sickbay-maintenance-lock-metal3}
subjects:
  - {kind: ServiceAccount, name: maintenance-lock, namespace: sickbay}
