# Leaves MongoDB out. Each service reads its URI from the Secret sickbay-mongodb-<service>, and
# finds the files of the Secret sickbay-mongodb-tls, if there is one, in /etc/mongodb-tls.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
patches:
  - target:
      labelSelector: app.kubernetes.io/component=database
    patch: |
      $patch: delete
      kind: Any
      metadata: {name: any}
  - target:
      kind: Deployment|DaemonSet
      labelSelector: app.kubernetes.io/part-of=sickbay
    patch: |
      - op: add
        path: /spec/template/spec/volumes/-
        value:
          name: mongodb-tls
          secret: {secretName: sickbay-mongodb-tls, optional: true}
      - op: add
        path: /spec/template/spec/containers/0/volumeMounts/-
        value: {name: mongodb-tls, mountPath: /etc/mongodb-tls, readOnly: true}
