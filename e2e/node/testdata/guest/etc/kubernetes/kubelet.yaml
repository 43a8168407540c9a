apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
# Only the test's own network namespace can reach the kubelet.
authentication:
  anonymous: {enabled: true}
  webhook: {enabled: false}
authorization: {mode: AlwaysAllow}
cgroupDriver: systemd
clusterDNS: [10.77.0.1]
clusterDomain: cluster.local
resolvConf: ""
runtimeRequestTimeout: 10m
syncFrequency: 10s
# An image that is removed cannot be pulled again.
imageGCHighThresholdPercent: 100
evictionHard: {memory.available: 100Mi}
# Below this the node has DiskPressure and refuses new pods. It evicts none for an hour, so
# sickbay's own stay on this only node.
evictionSoft: {nodefs.available: 10%}
evictionSoftGracePeriod: {nodefs.available: 1h}
