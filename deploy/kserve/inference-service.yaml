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
      # A bare .onnx file, <version>/model.onnx or <name>/<version>/model.onnx.
      storageUri: pvc://bytemill-models/resnet
      args: [--memory-budget=1GiB]
