apiVersion: v1
kind: Pod
metadata:
  name: embedded
spec:
  containers:
    - name: model
      image: vllm/vllm-openai:v0.36.0
      args: [--model, Qwen/Qwen3-0.6B, --port=80]
      resources:
        limits: {cpu: "4", memory: 16Gi, nvidia.com/gpu: "1"}
      securityContext:
        runAsNonRoot: true
        allowPrivilegeEscalation: false
        capabilities: {drop: [ALL]}
        seccompProfile: {type: RuntimeDefault}
