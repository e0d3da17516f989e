# docs/kubernetes.md explains these.
image:
  repository: cql-throttle
  tag: ""   # the chart's appVersion
  pullSecrets: []

gateway:
  enabled: true
  # Contact points, such as [cluster1-dc1-service]. Required.
  nodes: []
  replicas: 3
  # More of proxy.toml. Keys of [cassandra], [admin] and [fleet] are written with dots, above the first heading.
  settings: ""
  # A Secret with the key admin.token. Without one, `limit` and the keys in `top` are refused.
  adminSecret: ""
  # A Secret with tls.crt, tls.key and ca.crt, for the name RELEASE-admin.NAMESPACE.svc. The admin address then uses HTTPS.
  adminTlsSecret: ""
  # More Secrets, each mounted at /secrets/NAME.
  secrets: []
  env: []
  service:
    type: ClusterIP
    annotations: {}
  # The IP address that drivers are told. By default it is the Service's cluster IP.
  advertiseAddress: ""
  resources:
    requests: { cpu: "1", memory: 384Mi }
    limits: { memory: 384Mi }   # global.max_memory and 128 MiB more
  nodeSelector: {}
  tolerations: []

quotaServer:
  enabled: false
  # More than one needs a store.
  replicas: 1
  # Such as redis://valkey:6379. Without one, the state is in memory.
  store: ""
  # A Secret with tls.crt, tls.key and ca.crt, for the name RELEASE-quota.NAMESPACE.svc. Required.
  tlsSecret: ""
  # The same for the gateways' client certificate. By default they show the server's.
  clientTlsSecret: ""
  settings: ""
  secrets: []
  env: []
  resources:
    requests: { cpu: 100m, memory: 64Mi }
    limits: { memory: 256Mi }
  nodeSelector: {}
  tolerations: []

monitoring:
  # These two need the Prometheus operator.
  serviceMonitor: false
  alerts: false
  # What the operator's selectors look for, such as { release: prometheus }.
  labels: {}
  # A ConfigMap, which Grafana's sidecar finds by its labels.
  dashboard: false
  dashboardLabels: { grafana_dashboard: "1" }
