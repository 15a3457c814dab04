# Knative routes to one port of a pod, so this service answers gRPC instead of HTTP. Probes and metrics stay on 8080.
apiVersion: serving.kserve.io/v1beta1
kind: InferenceService
metadata:
  name: resnet
spec:
  predictor:
    model:
      runtime: bytemill
      modelFormat: {name: onnx}
      protocolVersion: v2
      storageUri: pvc://bytemill-models/resnet
      args: [--memory-budget=1GiB, --grpc-port=8081]
      ports:
        - {name: h2c, containerPort: 8081, protocol: TCP}
