# A stand-in for the GPU Operator's driver DaemonSet, with its tolerations, priority and mounts.
apiVersion: v1
kind: Namespace
metadata: {name: gpu-operator}
---
apiVersion: v1
kind: ServiceAccount
metadata: {name: nvidia-driver, namespace: gpu-operator}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: nvidia-driver}
rules:
  - {apiGroups: [""], resources: [nodes], verbs: [get, patch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: nvidia-driver}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: nvidia-driver}
subjects:
  - {kind: ServiceAccount, name: nvidia-driver, namespace: gpu-operator}
---
apiVersion: apps/v1
kind: DaemonSet
metadata: {name: nvidia-driver, namespace: gpu-operator}
spec:
  selector:
    matchLabels: {app: nvidia-driver}
  template:
    metadata:
      labels: {app: nvidia-driver}
    spec:
      serviceAccountName: nvidia-driver
      priorityClassName: system-node-critical
      hostPID: true
      nodeSelector: {nvidia.com/gpu.deploy.driver: "true"}
      tolerations: # the DaemonSet controller adds the one for a cordon
        - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
      initContainers:
        - name: k8s-driver-manager
          image: localhost/stand-in/driver:580
          command: [driver-manager]
          env:
            - name: NODE_NAME
              valueFrom:
                fieldRef: {fieldPath: spec.nodeName}
          securityContext: {privileged: true}
          volumeMounts:
            - {name: run-nvidia, mountPath: /run/nvidia, mountPropagation: Bidirectional}
      containers:
        - name: nvidia-driver-ctr
          image: localhost/stand-in/driver:580
          command: [nvidia-driver]
          securityContext: {privileged: true}
          startupProbe:
            exec:
              command: [test, -e, /tmp/ready]
            periodSeconds: 2
            timeoutSeconds: 30
            failureThreshold: 100
          volumeMounts:
            - {name: run-nvidia, mountPath: /run/nvidia, mountPropagation: Bidirectional}
            # The stand-in library finds the machine's GPUs in a folder beside itself.
            - {name: machine, mountPath: /usr/lib/x86_64-linux-gnu/gpusim}
      volumes:
        - name: run-nvidia
          hostPath: {path: /run/nvidia, type: DirectoryOrCreate}
        - name: machine
          hostPath: {path: /var/lib/gpusim, type: Directory}
