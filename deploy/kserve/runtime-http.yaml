# As runtime.yaml, but over HTTP: the Open Inference Protocol's REST, and the APIs for text.
apiVersion: serving.kserve.io/v1alpha1
kind: ServingRuntime
metadata:
  name: kiln-http
spec:
  annotations:
    prometheus.kserve.io/port: "9464"
    prometheus.kserve.io/path: /metrics
  supportedModelFormats:
    - { name: kiln, version: "1", autoSelect: true, priority: 1 }
  protocolVersions: [v2]
  containers:
    - name: kserve-container
      # Name the release's image, or one that you pushed.
      image: kiln:0.1.0
      args:
        - --models=/mnt/models
        - "--model-name={{.Name}}"
        - --address=127.0.0.1:9000
        - --http-address=0.0.0.0:8080
        - --metrics-address=0.0.0.0:9464
        - --log-format=json
      ports:
        - { name: http1, containerPort: 8080, protocol: TCP }
      readinessProbe:
        httpGet: { port: 8080, path: /v2/health/ready }
        periodSeconds: 2
        timeoutSeconds: 3
      livenessProbe:
        httpGet: { port: 8080, path: /v2/health/live }
        periodSeconds: 10
        timeoutSeconds: 5
        failureThreshold: 6
      resources:
        requests: { cpu: "1", memory: 2Gi }
        limits: { cpu: "1", memory: 2Gi }
      securityContext:
        allowPrivilegeEscalation: false
        capabilities: { drop: [ALL] }
        readOnlyRootFilesystem: true
        runAsNonRoot: true
        seccompProfile: { type: RuntimeDefault }
