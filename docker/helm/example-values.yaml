# A gateway, a quota server and monitoring. docs/kubernetes.md shows how to make the Secrets.
#
#   helm install cql-throttle docker/helm/cql-throttle --values docker/helm/example-values.yaml
gateway:
  nodes: [cluster1-dc1-service]
  adminSecret: cql-throttle
  settings: |
    cassandra.local_datacenter = "dc1"

    [[tenants]]
    name = "etl"
    preset = "batch"
    fleet_rate = "2000/s"

quotaServer:
  enabled: true
  tlsSecret: cql-throttle-quota

monitoring:
  serviceMonitor: true
  alerts: true
  labels: { release: prometheus }
  dashboard: true
