# A pod that may write to the model repository. Apply it by itself to publish a model, and delete it afterwards.
apiVersion: v1
kind: Pod
metadata:
  name: bytemill-publisher
spec:
  automountServiceAccountToken: false
  terminationGracePeriodSeconds: 1 # `sleep` ignores SIGTERM as a container's first process
  securityContext:
    runAsNonRoot: true
    runAsUser: 10001
    runAsGroup: 10001
    fsGroup: 10001 # a new volume belongs to root
    fsGroupChangePolicy: OnRootMismatch
    seccompProfile: {type: RuntimeDefault}
  containers:
    - name: publisher
      image: docker.io/library/debian:12-slim # `kubectl cp` needs tar
      command: [sleep, infinity]
      workingDir: /models
      resources:
        limits: {cpu: 500m, memory: 256Mi}
      securityContext:
        readOnlyRootFilesystem: true
        allowPrivilegeEscalation: false
        capabilities: {drop: [ALL]}
      volumeMounts:
        - {name: models, mountPath: /models}
  volumes:
    - name: models
      persistentVolumeClaim: {claimName: bytemill-models}
