apiVersion: v1
kind: Service
metadata:
  name: sickbay-mongodb
  namespace: sickbay
spec:
  clusterIP: None
  publishNotReadyAddresses: true # members are ready only once they have found each other
  selector: {app.kubernetes.io/name: sickbay-mongodb}
  ports:
    - {name: mongodb, port: 27017}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: sickbay-mongodb
  namespace: sickbay
spec:
  podSelector:
    matchLabels: {app.kubernetes.io/name: sickbay-mongodb}
  policyTypes: [Ingress]
  ingress:
    - from:
        - podSelector:
            matchLabels: {app.kubernetes.io/part-of: sickbay}
      ports:
        - {port: 27017}
