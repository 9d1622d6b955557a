# vLLM stops all of a server's engines when one dies, so availability comes from replicas.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: gadserve
  labels: &labels
    app.kubernetes.io/name: gadserve
spec:
  replicas: 2
  progressDeadlineSeconds: 1500
  strategy:
    # No surge: a rollout then needs no spare GPU.
    rollingUpdate: {maxSurge: 0, maxUnavailable: 1}
  selector:
    matchLabels: *labels
  template:
    metadata:
      labels: *labels
    spec:
      # The preStop pause, then --shutdown-timeout, then time to exit.
      terminationGracePeriodSeconds: 105
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        fsGroup: 10001
        seccompProfile: {type: RuntimeDefault}
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: *labels
      containers:
        - name: gadserve
          image: gadserve
          args:
            - HuggingFaceTB/SmolLM2-360M-Instruct
            - --shutdown-timeout=30
          env:
            - name: VLLM_API_KEY
              valueFrom:
                secretKeyRef: {name: gadserve, key: api-key}
            - name: HF_TOKEN
              valueFrom:
                secretKeyRef: {name: gadserve, key: hf-token, optional: true}
          ports:
            - {name: http, containerPort: 8000}
          resources:
            requests: {cpu: "4", memory: 16Gi}
            limits: {nvidia.com/gpu: "1", memory: 32Gi}
          startupProbe:
            httpGet: &health {path: /health, port: http}
            periodSeconds: 10
            timeoutSeconds: 5
            failureThreshold: 120
          readinessProbe:
            httpGet: *health
            periodSeconds: 5
            timeoutSeconds: 5
          livenessProbe:
            httpGet: *health
            periodSeconds: 10
            timeoutSeconds: 5
            failureThreshold: 6
          lifecycle:
            # After SIGTERM vLLM finishes running rollouts but refuses new ones, and a search or a
            # regeneration needs new ones. So requests finish here, once the pod has left the
            # Service. Keep the pause longer than your slowest request.
            preStop:
              exec:
                command: [sleep, "60"]
          securityContext:
            allowPrivilegeEscalation: false
            capabilities:
              drop: [ALL]
          volumeMounts:
            - {name: cache, mountPath: /home/gad/.cache}
            - {name: shm, mountPath: /dev/shm}
      volumes:
        - name: cache
          emptyDir: {}
        - name: shm
          emptyDir: {medium: Memory, sizeLimit: 8Gi}
