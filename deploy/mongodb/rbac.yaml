apiVersion: v1
kind: ServiceAccount
metadata:
  name: sickbay-mongodb
  namespace: sickbay
automountServiceAccountToken: false # only the setup containers mount one
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: sickbay-mongodb
  namespace: sickbay
rules:
  - {apiGroups: [""], resources: [secrets], verbs: [create]} # RBAC cannot limit this verb to a name
  - apiGroups: [""]
    resources: [secrets]
    verbs: [get]
    resourceNames:
      - sickbay-mongodb-key
      - sickbay-mongodb-admin
      - sickbay-mongodb-health-monitor
      - sickbay-mongodb-fault-quarantine
      - sickbay-mongodb-node-drainer
      - sickbay-mongodb-maintenance-lock
      - sickbay-mongodb-operator
      - sickbay-mongodb-reader
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: sickbay-mongodb
  namespace: sickbay
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: sickbay-mongodb}
subjects:
  - {kind: ServiceAccount, name: sickbay-mongodb, namespace: sickbay}
