apiVersion: scheduling.k8s.io/v1
kind: PriorityClass
metadata:
  name: sickbay
description: Scheduled before workloads and evicted after them, but never at the cost of a running pod.
value: 1000000000
preemptionPolicy: Never
---
# GKE admits a pod of a critical priority, such as the reboot Job's, only in a namespace that has
# a quota for it. This one sets no limit.
apiVersion: v1
kind: ResourceQuota
metadata:
  name: sickbay-critical-pods
  namespace: sickbay
spec:
  scopeSelector:
    matchExpressions:
      - {scopeName: PriorityClass, operator: In, values: [system-node-critical]}
