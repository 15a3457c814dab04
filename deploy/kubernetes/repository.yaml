# The model repository. Whatever publishes models mounts it for writing; the servers only read it.
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: bytemill-models
spec:
  accessModes: [ReadWriteMany]
  resources:
    requests:
      storage: 20Gi
