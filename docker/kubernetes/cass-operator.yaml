# The proxy beside each Cassandra node of cass-operator, as a native sidecar (Kubernetes 1.29 and later).
# Cassandra moves to loopback and the proxy takes the pod's port 9042, so Services, Reaper and applications stay as they are.
# It needs Cassandra 4.1 or later, and an operator that lets rpc_address be set, such as 1.32.
#
#   kubectl create secret generic cql-throttle --from-literal=admin.token="$(openssl rand -hex 16)"
apiVersion: v1
kind: ConfigMap
metadata:
  name: dc1-cql-throttle
data:
  proxy.toml: |
    listen = "${POD_IP}:9042"
    state_dir = "/var/lib/cql-throttle"

    [cassandra]
    nodes = ["127.0.0.1:9042"]
    topology = "colocated"

    [admin]
    listen = "0.0.0.0:9180"
    token_file = "secrets/admin.token"

    [shutdown]
    grace = "0s"   # the node has stopped by then
---
apiVersion: cassandra.datastax.com/v1beta1
kind: CassandraDatacenter
metadata:
  name: dc1
spec:
  clusterName: cluster1
  serverType: cassandra
  serverVersion: 5.0.6
  size: 3
  storageConfig:
    cassandraDataVolumeClaimSpec:
      accessModes: [ReadWriteOnce]
      resources: { requests: { storage: 100Gi } }
  config:
    cassandra-yaml:
      authenticator: PasswordAuthenticator
      rpc_address: 127.0.0.1   # the operator sets broadcast_rpc_address to the pod's
  podTemplateSpec:
    metadata:
      labels: { cql-throttle: colocated }
    spec:
      initContainers:
        - name: cql-throttle
          image: cql-throttle:0.1.0
          restartPolicy: Always
          env:
            - name: POD_IP
              valueFrom: { fieldRef: { fieldPath: status.podIP } }
          # Not /ready: the operator starts Cassandra only once the sidecars have started.
          startupProbe:
            httpGet: { path: /live, port: 9180 }
            periodSeconds: 1
            failureThreshold: 30
          livenessProbe:
            httpGet: { path: /live, port: 9180 }
          resources:
            requests: { cpu: "1", memory: 384Mi }
            limits: { memory: 384Mi }
          securityContext:
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            capabilities: { drop: [ALL] }
          volumeMounts:
            - { name: cql-throttle, mountPath: /etc/cql-throttle }
            - { name: cql-throttle-state, mountPath: /var/lib/cql-throttle }
      containers:
        - name: cassandra   # the operator fills it in
      volumes:
        - name: cql-throttle
          projected:
            sources:
              - configMap: { name: dc1-cql-throttle }
              - secret: { name: cql-throttle, items: [{ key: admin.token, path: secrets/admin.token }] }
        - { name: cql-throttle-state, emptyDir: {} }
---
# One name for all proxies: cql-throttle top --admin cql-throttle-nodes:9180
apiVersion: v1
kind: Service
metadata:
  name: cql-throttle-nodes
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector: { cql-throttle: colocated }
  ports: [{ name: admin, port: 9180 }]
