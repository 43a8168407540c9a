# The roles labelled "act" hold every right to change something. A dry run empties them.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: maintenance-lock
  namespace: sickbay
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: sickbay-maintenance-lock
rules:
  - {apiGroups: [""], resources: [nodes], verbs: [get, list, watch]}
  # Its UID names the cluster that the database belongs to.
  - {apiGroups: [""], resources: [namespaces], resourceNames: [kube-system], verbs: [get]}
  # For the nodes' locks. A Role in kube-node-maintenance would be deleted with that namespace.
  - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [get, list, watch]}
  - {apiGroups: [""], resources: [pods], verbs: [list]}
  - {apiGroups: [policy], resources: [poddisruptionbudgets], verbs: [list]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: sickbay-maintenance-lock
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: sickbay-maintenance-lock}
subjects:
  - {kind: ServiceAccount, name: maintenance-lock, namespace: sickbay}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: sickbay-maintenance-lock
  namespace: sickbay
rules:
  - {apiGroups: [""], resources: [configmaps], resourceNames: [sickbay-control], verbs: [list, watch]}
  - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [create]} # RBAC cannot limit this verb to a name
  - {apiGroups: [coordination.k8s.io], resources: [leases], resourceNames: [maintenance-lock, maintenance-lock-dry-run], verbs: [get, update]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: sickbay-maintenance-lock
  namespace: sickbay
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: sickbay-maintenance-lock}
subjects:
  - {kind: ServiceAccount, name: maintenance-lock, namespace: sickbay}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: sickbay-maintenance-lock-act
  labels: {gpu.health/rights: act}
rules:
  - {apiGroups: [""], resources: [nodes], verbs: [patch, hold, end-maintenance]}
  - {apiGroups: [""], resources: [nodes/status], verbs: [patch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: sickbay-maintenance-lock-act
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: sickbay-maintenance-lock-act}
subjects:
  - {kind: ServiceAccount, name: maintenance-lock, namespace: sickbay}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: sickbay-maintenance-lock-act
  namespace: kube-node-maintenance
  labels: {gpu.health/rights: act}
rules:
  - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [create, update, delete]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: sickbay-maintenance-lock-act
  namespace: kube-node-maintenance
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: sickbay-maintenance-lock-act}
subjects:
  - {kind: ServiceAccount, name: maintenance-lock, namespace: sickbay}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: sickbay-maintenance-lock-act
  namespace: default
  labels: {gpu.health/rights: act}
rules:
  - {apiGroups: [""], resources: [events], verbs: [create]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: sickbay-maintenance-lock-act
  namespace: default
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: sickbay-maintenance-lock-act}
subjects:
  - {kind: ServiceAccount, name: maintenance-lock, namespace: sickbay}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: sickbay-reboot-jobs
  namespace: sickbay
  labels: {gpu.health/rights: act}
rules:
  - {apiGroups: [batch], resources: [jobs], verbs: [get, create, delete]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: sickbay-reboot-jobs
  namespace: sickbay
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: sickbay-reboot-jobs}
subjects:
  - {kind: ServiceAccount, name: maintenance-lock, namespace: sickbay}
