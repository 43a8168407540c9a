# One member instead of three, for trials. Choose before the first install.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
# Once the only member's node has rebooted, nothing can release it until the member runs again.
components: [../tolerate-quarantine]
patches:
  - target: {kind: StatefulSet, name: sickbay-mongodb}
    patch: |
      - {op: replace, path: /spec/replicas, value: 1}
      - {op: test, path: /spec/template/spec/containers/1/env/1/name, value: MEMBERS}
      - op: replace
        path: /spec/template/spec/containers/1/env/1/value
        value: sickbay-mongodb-0.sickbay-mongodb.sickbay.svc:27017
