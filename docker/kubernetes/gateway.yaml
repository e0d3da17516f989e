# A gateway behind a Service. Drivers connect to cql-throttle:9042. It needs the Secret that sidecar.yaml describes.
apiVersion: v1
kind: ConfigMap
metadata:
  name: cql-throttle
data:
  proxy.toml: |
    listen = "0.0.0.0:9043"
    advertise_address = "${CQL_THROTTLE_SERVICE_HOST:-127.0.0.1}"   # set by Kubernetes, from the Service
    advertise_port = 9042

    [cassandra]
    nodes = ["cassandra-0.cassandra", "cassandra-1.cassandra"]
    topology = "gateway"

    [admin]
    listen = "0.0.0.0:9180"
    token_file = "secrets/admin.token"
---
apiVersion: v1
kind: Service
metadata:
  name: cql-throttle
spec:
  selector: { app: cql-throttle }
  ports: [{ name: cql, port: 9042, targetPort: 9043 }]
---
# One name for all gateways: cql-throttle status --admin cql-throttle-admin:9180
apiVersion: v1
kind: Service
metadata:
  name: cql-throttle-admin
spec:
  selector: { app: cql-throttle }
  ports: [{ name: admin, port: 9180 }]
  clusterIP: None
  publishNotReadyAddresses: true
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: cql-throttle
spec:
  maxUnavailable: 1
  selector:
    matchLabels: { app: cql-throttle }
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: cql-throttle
spec:
  replicas: 3
  strategy:
    rollingUpdate: { maxUnavailable: 0 }
  selector:
    matchLabels: { app: cql-throttle }
  template:
    metadata:
      labels: { app: cql-throttle }
    spec:
      terminationGracePeriodSeconds: 30   # over shutdown.grace and shutdown.drain together
      containers:
        - name: cql-throttle
          image: cql-throttle
          readinessProbe:
            httpGet: { path: /ready, port: 9180 }
            periodSeconds: 2
          livenessProbe:
            httpGet: { path: /live, port: 9180 }
          resources:
            requests: { cpu: "1", memory: 384Mi }
            limits: { memory: 384Mi }
          securityContext:
            runAsNonRoot: true
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            capabilities: { drop: [ALL] }
          volumeMounts: [{ name: settings, mountPath: /etc/cql-throttle }]
      volumes:
        - name: settings
          projected:
            sources:
              - configMap: { name: cql-throttle }
              - secret: { name: cql-throttle, items: [{ key: admin.token, path: secrets/admin.token }] }
