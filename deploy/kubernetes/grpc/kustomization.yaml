# Serves gRPC on port 8001, beside HTTP. To use it, list it under `components` in ../kustomization.yaml.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
patches:
  - target: {kind: Deployment, name: bytemill}
    patch: |
      - {op: add, path: /spec/template/spec/containers/0/args/-, value: --grpc-port=8001}
      - {op: add, path: /spec/template/spec/containers/0/ports/-, value: {name: grpc, containerPort: 8001}}
  - target: {kind: Service, name: bytemill}
    patch: |
      - {op: add, path: /spec/ports/-, value: {name: grpc, port: 8001, targetPort: grpc, appProtocol: kubernetes.io/h2c}}
