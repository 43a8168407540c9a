apiVersion: cert-manager.io/v1
kind: Issuer
metadata:
  name: sickbay-webhook
  namespace: sickbay
spec:
  selfSigned: {}
---
apiVersion: cert-manager.io/v1
kind: Certificate
metadata:
  name: sickbay-webhook
  namespace: sickbay
spec:
  secretName: sickbay-webhook
  commonName: sickbay-webhook.sickbay.svc
  dnsNames: [sickbay-webhook.sickbay.svc]
  issuerRef: {kind: Issuer, name: sickbay-webhook}
