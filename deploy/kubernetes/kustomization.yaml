apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - repository.yaml
  - deployment.yaml
  - service.yaml
  - autoscaler.yaml
  - disruption-budget.yaml
# components: [grpc] # also serve gRPC
images:
  - name: bytemill
    newName: registry.example.com/bytemill # where you pushed the image
    newTag: latest
