# vLLM with the gate beside it, in shadow mode: kubectl apply -k deploy/k8s
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - base
  # - monitoring  # needs the Prometheus Operator
# components:
#   - jaeger
images:
  # No image is published. Build deploy/Dockerfile, push it, and name it here.
  - name: loop-gate
    newName: loop-gate
    newTag: 0.1.0
