apiVersion: apps/v1
kind: Deployment
metadata:
  name: vllm
  labels:
    app.kubernetes.io/name: vllm
spec:
  replicas: 1
  progressDeadlineSeconds: 1800
  selector:
    matchLabels:
      app.kubernetes.io/name: vllm
  template:
    metadata:
      labels:
        app.kubernetes.io/name: vllm
        loop-gate/sidecar: "true" # deploy/flip and the PodMonitor select by it
    spec:
      automountServiceAccountToken: false
      # A Service named vllm would set VLLM_PORT to a URL, which vLLM refuses.
      enableServiceLinks: false
      # The retry budget and the longest generation. An idle pod drains in 5 s.
      terminationGracePeriodSeconds: 1800
      initContainers:
        - name: loop-gate
          image: loop-gate:0.1.0
          restartPolicy: Always # a native sidecar: it starts before the engine and stops after it
          command: [loop-gate, serve]
          args:
            - --upstream
            - http://127.0.0.1:8001
            - --host
            - 0.0.0.0
            - --port
            - "8000"
            - --admin-port
            - "9901"
            - --config
            - /etc/loop-gate/config.yaml
            - --engine
            - vllm
            - --fail-open # a bad config gives pass-through and an alert, never a pod that cannot start
          env:
            - name: POD_NAME
              valueFrom:
                fieldRef: {fieldPath: metadata.name}
            - name: POD_NAMESPACE
              valueFrom:
                fieldRef: {fieldPath: metadata.namespace}
            - name: OTEL_RESOURCE_ATTRIBUTES
              value: k8s.pod.name=$(POD_NAME),k8s.namespace.name=$(POD_NAMESPACE)
          ports:
            - {name: gate-admin, containerPort: 9901}
          # /healthz asks nothing of the engine, which starts only once this probe has passed.
          startupProbe:
            httpGet: {path: /healthz, port: 9901}
            periodSeconds: 1
            timeoutSeconds: 5
            failureThreshold: 60
            terminationGracePeriodSeconds: 10
          livenessProbe:
            httpGet: {path: /healthz, port: 9901}
            periodSeconds: 10
            timeoutSeconds: 5
            failureThreshold: 6
            terminationGracePeriodSeconds: 10
          resources: # docs/kubernetes.md derives them
            requests: {cpu: 250m, memory: 128Mi}
            limits: {cpu: "1", memory: 512Mi}
          securityContext:
            runAsNonRoot: true
            runAsUser: 65532
            runAsGroup: 65532
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
            seccompProfile: {type: RuntimeDefault}
          volumeMounts:
            # The whole folder: a subPath mount is never updated.
            - {name: loop-gate-config, mountPath: /etc/loop-gate, readOnly: true}
            - {name: loop-gate-samples, mountPath: /var/lib/loop-gate}
      containers:
        - name: vllm
          image: vllm/vllm-openai:v0.36.0
          command: [vllm, serve]
          args: [Qwen/Qwen3-0.6B, --reasoning-parser, qwen3, --port, "8001"]
          env:
            # The image runs as root unless told otherwise. It is also made for user 2000 in group 0.
            - {name: HOME, value: /home/vllm}
            - name: HF_TOKEN
              valueFrom:
                secretKeyRef: {name: hf-token, key: token, optional: true}
          ports:
            # The gate listens here. Before Kubernetes 1.33 a Service does not see a sidecar's port names.
            - {name: http, containerPort: 8000}
          # These two go straight to the engine, so that a fault in the gate never reloads the model.
          startupProbe:
            httpGet: {path: /health, port: 8001}
            periodSeconds: 5
            failureThreshold: 360
            terminationGracePeriodSeconds: 30
          livenessProbe:
            httpGet: {path: /health, port: 8001}
            timeoutSeconds: 5
            terminationGracePeriodSeconds: 30
          readinessProbe:
            httpGet: {path: /health, port: 8000}
            periodSeconds: 5
            timeoutSeconds: 5
          lifecycle:
            # vLLM aborts its requests on SIGTERM. This holds the signal back until they have finished.
            preStop:
              httpGet: {path: /drain, port: 9901}
          resources:
            requests: {cpu: "2", memory: 8Gi}
            limits: {memory: 16Gi, nvidia.com/gpu: "1"}
          securityContext:
            runAsNonRoot: true
            runAsUser: 2000
            runAsGroup: 0
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
            seccompProfile: {type: RuntimeDefault}
          volumeMounts:
            - {name: home, mountPath: /home/vllm}
            - {name: shm, mountPath: /dev/shm}
      volumes:
        - name: home # a PersistentVolumeClaim here saves each new pod the download
          emptyDir: {}
        - name: shm
          emptyDir: {medium: Memory, sizeLimit: 2Gi}
        - name: loop-gate-config
          configMap: {name: loop-gate, optional: true}
        - name: loop-gate-samples
          emptyDir: {}
