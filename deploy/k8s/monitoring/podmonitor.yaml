apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: loop-gate
spec:
  namespaceSelector:
    any: true
  selector:
    matchLabels:
      loop-gate/sidecar: "true"
  podMetricsEndpoints:
    - port: gate-admin
      interval: 30s
