groups:
  - name: bytemill
    rules:
      - alert: BytemillReplicaDown
        expr: up{job="bytemill"} == 0 or bytemill_ready == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} is unreachable or not ready. Read its log."

      - alert: BytemillFailingRequests
        expr: sum by (instance, cause) (increase(bytemill_errors_total{cause=~"internal|storage"}[5m])) > 0
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} has {{ $labels.cause }} errors. Read its log, and check its disk."

      - alert: BytemillOverloaded
        expr: >-
          sum(rate(bytemill_errors_total{cause=~"overloaded|timeout"}[5m]))
          / sum(rate(bytemill_requests_total[5m])) > 0.01
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value | humanizePercentage }} of requests are turned away or time out. Add CPUs or replicas."

      - alert: BytemillSlow
        expr: histogram_quantile(0.99, sum by (le, model) (rate(bytemill_request_duration_seconds_bucket[5m]))) > 0.5
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "The p99 latency of {{ $labels.model }} is {{ $value | humanizeDuration }}."

      - alert: BytemillThrashing
        expr: >-
          sum by (instance) (rate(bytemill_cache_misses_total[10m]))
          / sum by (instance) (rate(bytemill_requests_total[10m])) > 0.2
          and sum by (instance) (rate(bytemill_evictions_total[10m])) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "Many requests to {{ $labels.instance }} wait for an evicted model. Raise --memory-budget."

      - alert: BytemillModelFailsToLoad
        expr: >-
          increase(bytemill_load_failures_total[15m]) > 0
          or (bytemill_load_failures_total > 0 unless bytemill_load_failures_total offset 15m)
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.model }} failed to load on {{ $labels.instance }}. `bytemill ls` gives the reason."
