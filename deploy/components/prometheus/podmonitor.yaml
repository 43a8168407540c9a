apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: sickbay
  namespace: sickbay
spec:
  jobLabel: app.kubernetes.io/name
  selector:
    matchLabels: {app.kubernetes.io/part-of: sickbay}
  podMetricsEndpoints:
    - port: metrics
      interval: 30s
      relabelings:
        - {action: replace, sourceLabels: [__meta_kubernetes_pod_node_name], targetLabel: node}
