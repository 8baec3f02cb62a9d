# An engine started by a script, with a named port, a router beside it and a Service.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: chat
spec:
  selector:
    matchLabels: &labels
      app: chat
  template:
    metadata:
      labels: *labels
    spec:
      containers:
      - name: server
        image: registry.example/llm/runtime:7
        command: [bash, -euc]
        args:
        - |
          echo "starting on --port 8080"
          vllm serve "$MODEL" \
            --port 8080 \
            --max-model-len 8192  # the longest prompt
        env:
        - {name: MODEL, value: Qwen/Qwen3-8B}
        - {name: VLLM_NO_USAGE_STATS, value: "yes"}
        ports:
        - {name: http, containerPort: 8080}
        livenessProbe: &health
          httpGet: {path: /health, port: http}
        readinessProbe: *health
        lifecycle:
          preStop:
            sleep: {seconds: 15}
        securityContext: &restricted
          runAsNonRoot: true
          allowPrivilegeEscalation: false
          capabilities: {drop: [ALL]}
          seccompProfile: {type: RuntimeDefault}
      - name: sidecar
        image: registry.example/llm/vllm-router:7
        args: [--port, "8001"]
        securityContext: *restricted
---
apiVersion: v1
kind: Service
metadata: {name: chat}
spec:
  selector: {app: chat}
  ports:
  - {port: 80, targetPort: http}
