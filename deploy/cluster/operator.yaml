# For people who use the CLI to act: maintenances, releases, locks, pauses and silences.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: sickbay-operator
rules:
  - {apiGroups: [""], resources: [nodes], verbs: [patch, maintenance, hold]}
  - {apiGroups: [""], resources: [events], verbs: [create]} # the record of a change, with MongoDB down too
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: sickbay-operator
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: sickbay-operator}
subjects:
  - {apiGroup: rbac.authorization.k8s.io, kind: Group, name: "sickbay:operators"}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: sickbay-operator
  namespace: sickbay
rules:
  - {apiGroups: [""], resources: [configmaps], verbs: [create]} # RBAC cannot limit this verb to a name
  - {apiGroups: [""], resources: [configmaps], resourceNames: [sickbay-control], verbs: [update, patch]}
  - {apiGroups: [""], resources: [secrets], resourceNames: [sickbay-mongodb-operator], verbs: [get]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: sickbay-operator
  namespace: sickbay
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: sickbay-operator}
subjects:
  - {apiGroup: rbac.authorization.k8s.io, kind: Group, name: "sickbay:operators"}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: sickbay-operator
  namespace: kube-node-maintenance
rules:
  - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [create, update, delete]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: sickbay-operator
  namespace: kube-node-maintenance
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: sickbay-operator}
subjects:
  - {apiGroup: rbac.authorization.k8s.io, kind: Group, name: "sickbay:operators"}
