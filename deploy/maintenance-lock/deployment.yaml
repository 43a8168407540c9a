apiVersion: apps/v1
kind: Deployment
metadata:
  name: maintenance-lock
  namespace: sickbay
  labels:
    app.kubernetes.io/name: maintenance-lock
    app.kubernetes.io/part-of: sickbay
spec:
  replicas: 2 # one leads, and one stands by
  selector:
    matchLabels: {app.kubernetes.io/name: maintenance-lock}
  template:
    metadata:
      labels:
        app.kubernetes.io/name: maintenance-lock
        app.kubernetes.io/part-of: sickbay
    spec:
      serviceAccountName: maintenance-lock
      priorityClassName: sickbay
      enableServiceLinks: false
      nodeSelector: {kubernetes.io/os: linux}
      tolerations:
        # In a cluster whose workers all have GPUs, this is the only other place.
        - {key: node-role.kubernetes.io/control-plane, operator: Exists, effect: NoSchedule}
      affinity:
        nodeAffinity:
          preferredDuringSchedulingIgnoredDuringExecution:
            - weight: 100
              preference:
                matchExpressions:
                  - {key: gpu.health/state, operator: DoesNotExist}
            - weight: 100
              preference:
                matchExpressions:
                  - {key: nvidia.com/gpu.present, operator: NotIn, values: ["true"]}
                  - {key: feature.node.kubernetes.io/pci-10de.present, operator: NotIn, values: ["true"]}
                  - {key: feature.node.kubernetes.io/pci-0302_10de.present, operator: NotIn, values: ["true"]}
                  - {key: cloud.google.com/gke-accelerator, operator: DoesNotExist}
                  - {key: kubernetes.azure.com/accelerator, operator: DoesNotExist}
                  - {key: eks.amazonaws.com/instance-gpu-manufacturer, operator: DoesNotExist}
                  - {key: karpenter.k8s.aws/instance-gpu-manufacturer, operator: DoesNotExist}
        # Topology spread constraints would give no score to a node that has no zone label.
        podAntiAffinity:
          preferredDuringSchedulingIgnoredDuringExecution:
            - weight: 100
              podAffinityTerm:
                topologyKey: kubernetes.io/hostname
                labelSelector:
                  matchLabels: {app.kubernetes.io/name: maintenance-lock}
            - weight: 100
              podAffinityTerm:
                topologyKey: topology.kubernetes.io/zone
                labelSelector:
                  matchLabels: {app.kubernetes.io/name: maintenance-lock}
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: maintenance-lock
          image: localhost/sickbay/maintenance-lock:dev
          args:
            - --config=/etc/sickbay/config.toml
            - --listen=:8080
          env:
            - name: MONGODB_URI
              valueFrom:
                secretKeyRef: {name: sickbay-mongodb-maintenance-lock, key: MONGODB_URI}
            - name: POD_NAMESPACE
              valueFrom:
                fieldRef: {fieldPath: metadata.namespace}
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
            requests: {cpu: 100m, memory: 128Mi}
            limits: {memory: 1Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          terminationMessagePolicy: FallbackToLogsOnError
          volumeMounts:
            # The whole folder: a subPath would not follow edits.
            - {name: config, mountPath: /etc/sickbay, readOnly: true}
      volumes:
        - name: config
          configMap: {name: maintenance-lock}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: maintenance-lock
  namespace: sickbay
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {app.kubernetes.io/name: maintenance-lock}
