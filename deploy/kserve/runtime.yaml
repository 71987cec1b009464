# Lets InferenceServices in this namespace use the model format "kiln" over gRPC. Change the kind to
# ClusterServingRuntime to offer it to all of them.
apiVersion: serving.kserve.io/v1alpha1
kind: ServingRuntime
metadata:
  name: kiln
spec:
  annotations:
    prometheus.kserve.io/port: "9464"
    prometheus.kserve.io/path: /metrics
  supportedModelFormats:
    - { name: kiln, version: "1", autoSelect: true, priority: 1 }
  # Knative allows one port, so REST has a runtime of its own, in runtime-http.yaml.
  protocolVersions: [grpc-v2]
  # By default Knative refuses nodeSelector, affinity and tolerations. docs/deploying.md says how to
  # keep the Pods on x86-64 where a cluster has other nodes too.
  containers:
    - name: kserve-container
      # Name the release's image, or one that you pushed.
      image: kiln:0.1.0
      args:
        - --models=/mnt/models
        # KServe puts the InferenceService's name here. A repository's models keep their own.
        - "--model-name={{.Name}}"
        - --address=0.0.0.0:9000
        - --metrics-address=0.0.0.0:9464
        - --log-format=json
      # Knative takes this name to mean gRPC.
      ports:
        - { name: h2c, containerPort: 9000, protocol: TCP }
      # KServe's own probe only connects, which succeeds before the models have loaded.
      readinessProbe:
        grpc: { port: 9000 }
        periodSeconds: 2
        timeoutSeconds: 3
      livenessProbe:
        grpc: { port: 9000, service: liveness }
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
