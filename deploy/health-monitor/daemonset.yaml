# The monitor never calls Kubernetes, so its account has no rights and no token.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: health-monitor
  namespace: sickbay
automountServiceAccountToken: false
---
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: health-monitor
  namespace: sickbay
  labels:
    app.kubernetes.io/name: health-monitor
    app.kubernetes.io/part-of: sickbay
spec:
  selector:
    matchLabels: {app.kubernetes.io/name: health-monitor}
  updateStrategy:
    rollingUpdate: {maxUnavailable: 10%} # a few dead nodes must not stall a rollout
  template:
    metadata:
      labels:
        app.kubernetes.io/name: health-monitor
        app.kubernetes.io/part-of: sickbay
    spec:
      serviceAccountName: health-monitor
      priorityClassName: sickbay
      enableServiceLinks: false
      nodeSelector: {kubernetes.io/os: linux}
      tolerations:
        - operator: Exists # a quarantined node needs its monitor to be released
      affinity:
        nodeAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            nodeSelectorTerms: # the same labels as in pkg/api/nodeinfo, which says who sets each
              - matchExpressions: [{key: nvidia.com/gpu.present, operator: In, values: ["true"]}]
              - matchExpressions: [{key: feature.node.kubernetes.io/pci-10de.present, operator: In, values: ["true"]}]
              - matchExpressions: [{key: feature.node.kubernetes.io/pci-0300_10de.present, operator: In, values: ["true"]}]
              - matchExpressions: [{key: feature.node.kubernetes.io/pci-0302_10de.present, operator: In, values: ["true"]}]
              - matchExpressions: [{key: cloud.google.com/gke-accelerator, operator: Exists}]
              - matchExpressions: [{key: kubernetes.azure.com/accelerator, operator: In, values: [nvidia]}]
              - matchExpressions: [{key: eks.amazonaws.com/instance-gpu-manufacturer, operator: In, values: [nvidia]}]
              - matchExpressions: [{key: karpenter.k8s.aws/instance-gpu-manufacturer, operator: In, values: [nvidia]}]
              - matchExpressions: [{key: extensions.talos.dev/nvidia-container-toolkit-lts, operator: Exists}]
              - matchExpressions: [{key: extensions.talos.dev/nvidia-container-toolkit-production, operator: Exists}]
              - matchExpressions:
                  - key: node.kubernetes.io/instance-type
                    operator: In
                    values: [
                      p3.2xlarge, p3.8xlarge, p3.16xlarge, p3dn.24xlarge, p4d.24xlarge, p4de.24xlarge,
                      p5.4xlarge, p5.48xlarge, p5e.48xlarge, p5en.48xlarge, p6-b200.48xlarge, p6-b300.48xlarge, p6e-gb200.36xlarge,
                      g4dn.xlarge, g4dn.2xlarge, g4dn.4xlarge, g4dn.8xlarge, g4dn.12xlarge, g4dn.16xlarge, g4dn.metal,
                      g5.xlarge, g5.2xlarge, g5.4xlarge, g5.8xlarge, g5.12xlarge, g5.16xlarge, g5.24xlarge, g5.48xlarge,
                      g5g.xlarge, g5g.2xlarge, g5g.4xlarge, g5g.8xlarge, g5g.16xlarge, g5g.metal,
                      g6.xlarge, g6.2xlarge, g6.4xlarge, g6.8xlarge, g6.12xlarge, g6.16xlarge, g6.24xlarge, g6.48xlarge, gr6.4xlarge, gr6.8xlarge,
                      g6e.xlarge, g6e.2xlarge, g6e.4xlarge, g6e.8xlarge, g6e.12xlarge, g6e.16xlarge, g6e.24xlarge, g6e.48xlarge]
      containers:
        - name: health-monitor
          image: localhost/sickbay/health-monitor:dev
          args:
            - --config=/etc/sickbay/config.toml
            - --listen=:8080
          env:
            - name: MONGODB_URI
              valueFrom:
                secretKeyRef: {name: sickbay-mongodb-health-monitor, key: MONGODB_URI}
            - name: NODE_NAME
              valueFrom:
                fieldRef: {fieldPath: spec.nodeName}
            # Keeps NVIDIA's runtime hook out, which can fail on a node with a broken GPU.
            - name: NVIDIA_VISIBLE_DEVICES
              value: void
            # For a bare name in nvml.libraries. The image's own folders come first, so that
            # nothing else is taken from the host.
            - name: LD_LIBRARY_PATH
              value: "/lib/x86_64-linux-gnu:/lib/aarch64-linux-gnu:\
                /host/usr/lib/x86_64-linux-gnu:/host/usr/lib/aarch64-linux-gnu:/host/usr/lib64"
          ports:
            - {name: metrics, containerPort: 8080}
          livenessProbe:
            httpGet: {path: /healthz, port: metrics}
            timeoutSeconds: 5
            failureThreshold: 6
          readinessProbe:
            httpGet: {path: /readyz, port: metrics}
            periodSeconds: 5
            timeoutSeconds: 5
          resources:
            requests: {cpu: 20m, memory: 96Mi}
            limits: {memory: 512Mi}
          securityContext:
            # Nothing less opens /dev/kmsg and /dev/nvidia* without taking a GPU.
            privileged: true
            runAsUser: 0
            readOnlyRootFilesystem: true
          terminationMessagePolicy: FallbackToLogsOnError
          volumeMounts:
            - {name: config, mountPath: /etc/sickbay, readOnly: true}
            - {name: cluster-ca, mountPath: /etc/cluster, readOnly: true}
            - {name: state, mountPath: /var/lib/sickbay}
            - {name: run, mountPath: /run/sickbay}
            # Each platform has its driver in another place, and the GPU Operator mounts a new
            # one at every upgrade. Only a mount of a folder above it shows the new one.
            - {name: host-root, mountPath: /host, readOnly: true, mountPropagation: HostToContainer}
            # Patch this volume for a driver that is anywhere else.
            - {name: driver-root, mountPath: /driver-root, readOnly: true, mountPropagation: HostToContainer}
      volumes:
        - name: config
          configMap: {name: health-monitor}
        - name: cluster-ca
          configMap: {name: kube-root-ca.crt, optional: true}
        - name: state
          hostPath: {path: /var/lib/sickbay, type: DirectoryOrCreate}
        - name: run
          hostPath: {path: /run/sickbay, type: DirectoryOrCreate}
        - name: driver-root
          hostPath: {path: /run/nvidia/driver, type: DirectoryOrCreate}
        - name: host-root
          hostPath: {path: /, type: Directory}
