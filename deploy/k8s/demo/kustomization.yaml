# No GPU and no model: the gate beside the demo engine, with Jaeger. For kind or minikube.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - ../base
components:
  - ../jaeger
patches:
  - path: engine.yaml
