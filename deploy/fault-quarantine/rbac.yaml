# The roles labelled "act" hold every right to change something. A dry run empties them.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: fault-quarantine
  namespace: sickbay
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: sickbay-fault-quarantine
rules:
  - {apiGroups: [""], resources: [nodes], verbs: [get, list, watch]}
  # Its UID names the cluster that the database belongs to.
  - {apiGroups: [""], resources: [namespaces], resourceNames: [kube-system], verbs: [get]}
  # For the nodes' locks. A Role in kube-node-maintenance would be deleted with that namespace.
  - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [list, watch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: sickbay-fault-quarantine
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: sickbay-fault-quarantine}
subjects:
  - {kind: ServiceAccount, name: fault-quarantine, namespace: sickbay}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: sickbay-fault-quarantine
  namespace: sickbay
rules:
  - {apiGroups: [""], resources: [configmaps], resourceNames: [sickbay-control], verbs: [list, watch]}
  - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [create]} # RBAC cannot limit this verb to a name
  - {apiGroups: [coordination.k8s.io], resources: [leases], resourceNames: [fault-quarantine, fault-quarantine-dry-run], verbs: [get, update]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: sickbay-fault-quarantine
  namespace: sickbay
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: sickbay-fault-quarantine}
subjects:
  - {kind: ServiceAccount, name: fault-quarantine, namespace: sickbay}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: sickbay-fault-quarantine-act
  labels: {gpu.health/rights: act}
rules:
  - {apiGroups: [""], resources: [nodes], verbs: [patch, hold]}
  - {apiGroups: [""], resources: [nodes/status], verbs: [patch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: sickbay-fault-quarantine-act
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: sickbay-fault-quarantine-act}
subjects:
  - {kind: ServiceAccount, name: fault-quarantine, namespace: sickbay}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: sickbay-fault-quarantine-act
  namespace: default
  labels: {gpu.health/rights: act}
rules:
  - {apiGroups: [""], resources: [events], verbs: [create]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: sickbay-fault-quarantine-act
  namespace: default
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: sickbay-fault-quarantine-act}
subjects:
  - {kind: ServiceAccount, name: fault-quarantine, namespace: sickbay}
