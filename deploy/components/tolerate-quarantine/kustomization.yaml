# Lets the controllers and MongoDB run on a node that sickbay has cordoned or tainted, for clusters
# where they may have no other place. They still prefer any other node.
#
# A rule can set any taint key, so every key is tolerated. The bases do without this, because a pod
# that tolerates a cordon can come back to a node that an upgrade is draining.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
patches:
  - target:
      kind: Deployment|StatefulSet
      labelSelector: app.kubernetes.io/part-of=sickbay
    patch: |
      - op: add
        path: /spec/template/spec/tolerations
        value:
          # The first match counts, so a dead node loses its pods as usual.
          - {key: node.kubernetes.io/not-ready, operator: Exists, effect: NoExecute, tolerationSeconds: 300}
          - {key: node.kubernetes.io/unreachable, operator: Exists, effect: NoExecute, tolerationSeconds: 300}
          # PreferNoSchedule is left out, so that it still steers them away.
          - {operator: Exists, effect: NoSchedule}
          - {operator: Exists, effect: NoExecute}
