# The proxy as a native sidecar (Kubernetes 1.29 and later): it is ready before the application starts, and stops after it.
#
#   kubectl create secret generic cql-throttle --from-literal=admin.token="$(openssl rand -hex 16)"
apiVersion: v1
kind: ConfigMap
metadata:
  name: checkout-cql-throttle
data:
  proxy.toml: |
    state_dir = "/var/lib/cql-throttle"

    [cassandra]
    nodes = ["cassandra-0.cassandra", "cassandra-1.cassandra"]

    [admin]
    listen = "${POD_IP}:9180"
    token_file = "secrets/admin.token"

    [shutdown]
    grace = "0s"   # the application has ended by then

    [defaults]
    preset = "oltp"
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: checkout
spec:
  selector:
    matchLabels: { app: checkout }
  template:
    metadata:
      labels: { app: checkout, cql-throttle: sidecar }
    spec:
      initContainers:
        - name: cql-throttle
          image: cql-throttle:0.1.0
          restartPolicy: Always
          env:
            - name: POD_IP
              valueFrom: { fieldRef: { fieldPath: status.podIP } }
          startupProbe:
            httpGet: { path: /ready, port: 9180 }
            periodSeconds: 1
            failureThreshold: 300
          livenessProbe:
            httpGet: { path: /live, port: 9180 }
          resources:
            requests: { cpu: 100m, memory: 32Mi }
            limits: { memory: 384Mi }
          securityContext:
            runAsNonRoot: true
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            capabilities: { drop: [ALL] }
          volumeMounts:
            # With subPath, changes would never arrive.
            - { name: cql-throttle, mountPath: /etc/cql-throttle }
            - { name: cql-throttle-state, mountPath: /var/lib/cql-throttle }
      containers:
        - name: checkout
          image: checkout   # its contact point is 127.0.0.1:9043
      volumes:
        - name: cql-throttle
          projected:
            sources:
              - configMap: { name: checkout-cql-throttle }
              - secret: { name: cql-throttle, items: [{ key: admin.token, path: secrets/admin.token }] }
        - { name: cql-throttle-state, emptyDir: {} }
---
# One name for all sidecars: cql-throttle top --admin cql-throttle-sidecars:9180
apiVersion: v1
kind: Service
metadata:
  name: cql-throttle-sidecars
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector: { cql-throttle: sidecar }
  ports: [{ name: admin, port: 9180 }]
