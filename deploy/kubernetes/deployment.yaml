apiVersion: apps/v1
kind: Deployment
metadata:
  name: bytemill
  labels: {app.kubernetes.io/name: bytemill}
spec:
  # No `replicas`: the autoscaler owns that number.
  selector:
    matchLabels: {app.kubernetes.io/name: bytemill}
  strategy:
    rollingUpdate: {maxUnavailable: 0, maxSurge: 1}
  template:
    metadata:
      labels: {app.kubernetes.io/name: bytemill}
      annotations:
        prometheus.io/scrape: "true"
        prometheus.io/port: "8000"
        prometheus.io/path: /metrics
    spec:
      enableServiceLinks: false # the Service's name would inject BYTEMILL_* variables
      automountServiceAccountToken: false
      terminationGracePeriodSeconds: 30 # more than --drain-delay plus --drain-timeout
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        seccompProfile: {type: RuntimeDefault}
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {app.kubernetes.io/name: bytemill}
      containers:
        - name: bytemill
          image: bytemill
          args:
            - /models
            - --port=8000
            - --cache-dir=/var/cache/bytemill
            - --drain-delay=5 # keep serving until the Service has stopped sending requests here
            - --drain-timeout=20
          ports:
            - {name: http, containerPort: 8000}
          resources: # threads and the memory budget follow the limits
            requests: {cpu: "1", memory: 2Gi}
            limits: {cpu: "1", memory: 2Gi}
          startupProbe:
            httpGet: {path: /v2/health/live, port: http}
            periodSeconds: 1
            failureThreshold: 60
          livenessProbe:
            httpGet: {path: /v2/health/live, port: http}
            timeoutSeconds: 3
          readinessProbe:
            httpGet: {path: /v2/health/ready, port: http}
            periodSeconds: 5
            timeoutSeconds: 3
          securityContext:
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: models, mountPath: /models, readOnly: true}
            - {name: cache, mountPath: /var/cache/bytemill}
            - {name: tmp, mountPath: /tmp}
      volumes:
        - name: models
          persistentVolumeClaim: {claimName: bytemill-models, readOnly: true}
        - name: cache
          emptyDir: {}
        - name: tmp
          emptyDir: {}
