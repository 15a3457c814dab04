apiVersion: serving.kserve.io/v1alpha1
kind: ServingRuntime
metadata:
  name: bytemill
spec:
  annotations:
    prometheus.kserve.io/port: "8080"
    prometheus.kserve.io/path: /metrics
  protocolVersions: [v2]
  supportedModelFormats:
    - name: onnx
      version: "1"
      autoSelect: false # Bytemill runs a subset of ONNX, so a service must ask for it by name
  containers:
    - name: kserve-container
      image: registry.example.com/bytemill:latest # where you pushed the image
      args: # an InferenceService's own arguments are appended, and the last of a repeated flag wins
        - /mnt/models
        - --model-name={{.Name}}
        - --port=8080
        - --cache-dir=/var/cache/bytemill
        - --preload={{.Name}} # by name, since `all` passes over a broken model and lets the pod turn ready
      # No `ports`: 8080 is the default, and a service that names its gRPC port must end up with only that one.
      readinessProbe:
        httpGet: {path: /v2/health/ready, port: 8080}
        periodSeconds: 5 # Knative refuses a timeout without a period
        timeoutSeconds: 3
      resources:
        requests: {cpu: "1", memory: 2Gi}
        limits: {cpu: "1", memory: 2Gi}
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        readOnlyRootFilesystem: true
        allowPrivilegeEscalation: false
        capabilities: {drop: [ALL]}
        seccompProfile: {type: RuntimeDefault}
      volumeMounts:
        - {name: bytemill-cache, mountPath: /var/cache/bytemill}
        - {name: bytemill-tmp, mountPath: /tmp}
  volumes:
    - name: bytemill-cache
      emptyDir: {}
    - name: bytemill-tmp
      emptyDir: {}
