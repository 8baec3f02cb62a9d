# For the Prometheus Operator and Grafana's dashboard sidecar, as kube-prometheus-stack installs them.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - podmonitor.yaml
  - rules.yaml
labels:
  # That chart's Prometheus picks up only objects that carry the name of its Helm release.
  - pairs: {release: kube-prometheus-stack}
configMapGenerator:
  - name: loop-gate-dashboard
    files: [loop-gate.json=dashboard.json]
    options:
      disableNameSuffixHash: true
      labels: {grafana_dashboard: "1"}
