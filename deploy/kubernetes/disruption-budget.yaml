apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: bytemill
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {app.kubernetes.io/name: bytemill}
