apiVersion: v1
kind: Namespace
metadata:
  name: sickbay
  labels:
    # For the monitor and the reboot Job. Every other pod meets "restricted".
    pod-security.kubernetes.io/enforce: privileged
---
# The nodes' maintenance locks. Other tools may keep theirs here too.
apiVersion: v1
kind: Namespace
metadata:
  name: kube-node-maintenance
