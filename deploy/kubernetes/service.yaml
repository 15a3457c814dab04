apiVersion: v1
kind: Service
metadata:
  name: bytemill
  labels: {app.kubernetes.io/name: bytemill}
spec:
  selector: {app.kubernetes.io/name: bytemill}
  ports:
    - {name: http, port: 8000, targetPort: http}
