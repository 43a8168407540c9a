apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: sickbay-scc-privileged
  namespace: sickbay
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: "system:openshift:scc:privileged"}
subjects:
  - {kind: ServiceAccount, name: health-monitor, namespace: sickbay}
  - {kind: ServiceAccount, name: default, namespace: sickbay} # the reboot Job's
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: sickbay-scc-nonroot
  namespace: sickbay
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: "system:openshift:scc:nonroot-v2"}
subjects:
  - {kind: ServiceAccount, name: fault-quarantine, namespace: sickbay}
  - {kind: ServiceAccount, name: node-drainer, namespace: sickbay}
  - {kind: ServiceAccount, name: maintenance-lock, namespace: sickbay}
  - {kind: ServiceAccount, name: sickbay-mongodb, namespace: sickbay}
