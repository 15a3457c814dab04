# Two replicas on one repository behind nginx, watched by Prometheus and Grafana.
#   BYTEMILL_ADMIN_TOKEN=... docker compose -f deploy/compose/compose.yaml up --build
name: bytemill

x-replica: &replica
  build: ../..
  command: [--drain-timeout=20]
  environment:
    BYTEMILL_ADMIN_TOKEN: ${BYTEMILL_ADMIN_TOKEN:?set it to a secret of your own; uploads need it}
  volumes:
    - models:/models
    - cache:/var/cache/bytemill # shared, so that the replicas map one copy of the packed weights
  read_only: true
  tmpfs: [/tmp]
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  cpus: 1
  mem_limit: 2g
  stop_grace_period: 30s
  restart: unless-stopped

services:
  bytemill-a: *replica
  bytemill-b: *replica

  nginx:
    image: nginx:1.28-alpine
    ports: ["8000:8000"]
    volumes:
      - ./nginx.conf:/etc/nginx/conf.d/default.conf:ro
    depends_on: # nginx looks the replicas up once, so it restarts when they are replaced
      bytemill-a: {condition: service_healthy, restart: true}
      bytemill-b: {condition: service_healthy, restart: true}
    restart: unless-stopped

  prometheus:
    image: prom/prometheus:v3.5.0
    ports: ["127.0.0.1:9090:9090"]
    volumes:
      - ./prometheus.yml:/etc/prometheus/prometheus.yml:ro
      - ./alerts.yml:/etc/prometheus/alerts.yml:ro
      - metrics:/prometheus
    restart: unless-stopped

  grafana:
    image: grafana/grafana:12.1.0
    ports: ["127.0.0.1:3000:3000"]
    environment:
      GF_AUTH_ANONYMOUS_ENABLED: "true" # read-only, and published on loopback alone
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /etc/grafana/dashboards/bytemill.json
    volumes:
      - ./grafana/datasource.yml:/etc/grafana/provisioning/datasources/prometheus.yml:ro
      - ./grafana/provider.yml:/etc/grafana/provisioning/dashboards/bytemill.yml:ro
      - ./grafana/dashboard.json:/etc/grafana/dashboards/bytemill.json:ro
    restart: unless-stopped

volumes:
  models:
  cache:
  metrics:
