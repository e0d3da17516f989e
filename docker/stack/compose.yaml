# Cassandra, the proxy, Prometheus, Grafana and a load test. The dashboard is at http://127.0.0.1:3000.
#
#   docker compose -f docker/stack/compose.yaml up --build
name: cql-throttle-stack

services:
  cassandra:
    image: cassandra:5.0
    # The image has no variable for the authenticator.
    entrypoint: [bash, -ec]
    command:
      - >-
        sed -i 's/AllowAllAuthenticator/PasswordAuthenticator/' "$$CASSANDRA_CONF/cassandra.yaml";
        exec docker-entrypoint.sh cassandra -f
    environment: { MAX_HEAP_SIZE: 1G, HEAP_NEWSIZE: 256M }
    healthcheck:
      test: [CMD, cqlsh, -u, cassandra, -p, cassandra, -e, SELECT key FROM system.local]
      interval: 10s
      retries: 30

  proxy:
    build: { context: ../.., dockerfile: docker/Dockerfile }
    volumes: ["./proxy:/etc/cql-throttle:ro"]
    ports: ["127.0.0.1:9043:9043", "127.0.0.1:9180:9180"]
    stop_grace_period: 30s

  prometheus:
    image: prom/prometheus:v2.42.0
    volumes:
      - ./prometheus.yaml:/etc/prometheus/prometheus.yml:ro
      - ../monitoring/alerts.yaml:/etc/prometheus/alerts.yaml:ro
    ports: ["127.0.0.1:9090:9090"]

  grafana:
    image: grafana/grafana:11.2.0
    environment:
      GF_AUTH_ANONYMOUS_ENABLED: "true"
      GF_ANALYTICS_REPORTING_ENABLED: "false"
      GF_ANALYTICS_CHECK_FOR_UPDATES: "false"
      GF_ANALYTICS_CHECK_FOR_PLUGIN_UPDATES: "false"
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /dashboards/cql-throttle.json
    volumes:
      - ./grafana-datasource.yaml:/etc/grafana/provisioning/datasources/prometheus.yaml:ro
      - ../monitoring/dashboard.json:/dashboards/cql-throttle.json:ro
    ports: ["127.0.0.1:3000:3000"]

  # A quiet tenant beside a flood, directly and through the proxy in turn.
  load:
    build: { context: ../.., dockerfile: docker/Dockerfile, target: build }
    command: [cargo, bench, --locked, --bench, demo, --, --through, "proxy:9043", --measure, 30s, --rounds, "10"]
    environment: { CASSANDRA_NODES: "cassandra:9042" }
    depends_on:
      cassandra: { condition: service_healthy }
      proxy: { condition: service_started }
