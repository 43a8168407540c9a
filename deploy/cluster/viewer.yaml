# For people who use the CLI to look. Operators have these rights too.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: sickbay-viewer
rules:
  - {apiGroups: [""], resources: [nodes, pods], verbs: [get, list, watch]}
  - {apiGroups: [""], resources: [persistentvolumeclaims], verbs: [get]}
  - {apiGroups: [apps], resources: [daemonsets, deployments, replicasets], verbs: [get, list]}
  - {apiGroups: [""], resources: [namespaces], resourceNames: [kube-system], verbs: [get]} # its UID names the cluster
  - {apiGroups: [policy], resources: [poddisruptionbudgets], verbs: [get, list, watch]}
  # For kube-node-maintenance. A Role there would go if that namespace were deleted.
  - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [get, list, watch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: sickbay-viewer
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: sickbay-viewer}
subjects:
  - {apiGroup: rbac.authorization.k8s.io, kind: Group, name: "sickbay:viewers"}
  - {apiGroup: rbac.authorization.k8s.io, kind: Group, name: "sickbay:operators"}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: sickbay-viewer
  namespace: sickbay
rules:
  - {apiGroups: [""], resources: [configmaps], verbs: [get, list, watch]}
  - {apiGroups: [""], resources: [secrets], resourceNames: [sickbay-mongodb-reader], verbs: [get]}
  - apiGroups: [""]
    resources: [pods/portforward]
    resourceNames: [sickbay-mongodb-0, sickbay-mongodb-1, sickbay-mongodb-2]
    verbs: [get, create]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: sickbay-viewer
  namespace: sickbay
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: sickbay-viewer}
subjects:
  - {apiGroup: rbac.authorization.k8s.io, kind: Group, name: "sickbay:viewers"}
  - {apiGroup: rbac.authorization.k8s.io, kind: Group, name: "sickbay:operators"}
