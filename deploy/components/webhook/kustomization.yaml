# Has the API server refuse a fault-quarantine ConfigMap that would not load. Needs cert-manager.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
resources: [webhook.yaml, certificate.yaml]
patches:
  - target: {kind: Deployment, name: fault-quarantine}
    patch: |
      - {op: add, path: /spec/template/spec/containers/0/args/-, value: "--webhook-listen=:9443"}
      - {op: add, path: /spec/template/spec/containers/0/args/-, value: --webhook-certs=/etc/webhook}
      - op: add
        path: /spec/template/spec/containers/0/ports/-
        value: {name: webhook, containerPort: 9443}
      - op: add
        path: /spec/template/spec/containers/0/volumeMounts/-
        value: {name: webhook, mountPath: /etc/webhook, readOnly: true}
      - op: add
        path: /spec/template/spec/volumes/-
        value:
          name: webhook
          secret: {secretName: sickbay-webhook, optional: true} # quarantine must not wait for it
