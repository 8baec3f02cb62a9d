# Adds a Jaeger that keeps traces in memory, and points the gate of the vllm Deployment at it.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
resources:
  - jaeger.yaml
patches:
  - target: {kind: Deployment, name: vllm}
    patch: |
      apiVersion: apps/v1
      kind: Deployment
      metadata:
        name: vllm
      spec:
        template:
          spec:
            initContainers:
              - name: loop-gate
                env:
                  - {name: OTEL_EXPORTER_OTLP_ENDPOINT, value: "http://jaeger:4318"}
