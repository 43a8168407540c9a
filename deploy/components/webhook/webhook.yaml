apiVersion: v1
kind: Service
metadata:
  name: sickbay-webhook
  namespace: sickbay
spec:
  selector: {app.kubernetes.io/name: fault-quarantine}
  ports:
    - {name: https, port: 443, targetPort: webhook}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingWebhookConfiguration
metadata:
  name: sickbay-rules
  annotations:
    cert-manager.io/inject-ca-from: sickbay/sickbay-webhook
webhooks:
  - name: rules.gpu.health
    admissionReviewVersions: [v1]
    sideEffects: None
    timeoutSeconds: 5
    # With Fail, a config that keeps fault-quarantine from starting could never be corrected.
    failurePolicy: Ignore
    clientConfig:
      service: {name: sickbay-webhook, namespace: sickbay, path: /validate}
    namespaceSelector:
      matchLabels: {kubernetes.io/metadata.name: sickbay}
    # By name, since `kubectl create configmap | kubectl apply` drops the labels.
    matchConditions:
      - name: rules
        expression: object.metadata.name.matches('^fault-quarantine(-[a-z0-9]{10})?$')
    rules:
      - apiGroups: [""]
        apiVersions: [v1]
        operations: [CREATE, UPDATE]
        resources: [configmaps]
