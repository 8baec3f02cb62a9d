apiVersion: apps/v1
kind: Deployment
metadata:
  name: vllm
spec:
  template:
    spec:
      containers:
        - name: vllm
          image: loop-gate:0.1.0
          command: [python, -m, gate.demo.engine]
          args: [--host, 0.0.0.0, --port, "8001", --tokens-per-second, "200"]
          resources:
            requests: {cpu: 50m, memory: 64Mi}
            limits: {memory: 256Mi, nvidia.com/gpu: null}
