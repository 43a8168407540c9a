# OpenShift admits a privileged pod, or one with a fixed user ID, only through a
# SecurityContextConstraints object that its account may use.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
resources: [rbac.yaml]
patches:
  - target: {kind: Namespace, name: sickbay}
    patch: |
      apiVersion: v1
      kind: Namespace
      metadata:
        name: sickbay
        labels: {security.openshift.io/scc.podSecurityLabelSync: "false"}
