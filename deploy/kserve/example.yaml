# Serves the repository in the folder "models" of the claim "kiln-models", such as a copy of
# deploy/models. A request names one of the repository's models, and not this service.
apiVersion: serving.kserve.io/v1beta1
kind: InferenceService
metadata:
  name: examples
spec:
  predictor:
    minReplicas: 1
    model:
      modelFormat: { name: kiln }
      runtime: kiln
      protocolVersion: grpc-v2
      storageUri: pvc://kiln-models/models
