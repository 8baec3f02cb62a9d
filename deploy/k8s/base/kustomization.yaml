apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  # A plain ConfigMap: a generated one would change its name, and so reload the model, at each edit.
  - config.yaml
  - deployment.yaml
  - service.yaml
