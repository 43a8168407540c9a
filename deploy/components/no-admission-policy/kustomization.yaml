# Leaves the admission policies out. Whoever may patch a Node or its status can then reboot it.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
patches:
  - target:
      kind: ValidatingAdmissionPolicy|ValidatingAdmissionPolicyBinding
      name: sickbay-.*
    patch: |
      $patch: delete
      kind: Any
      metadata: {name: any}
