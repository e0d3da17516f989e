{{- define "cql-throttle.labels" -}}
app.kubernetes.io/name: cql-throttle
app.kubernetes.io/instance: {{ .Release.Name }}
{{- end }}

{{- define "cql-throttle.selector" -}}
{{ include "cql-throttle.labels" .top }}
app.kubernetes.io/component: {{ .component }}
{{- end }}

{{/*
What the gateway and the quota server each have: a file of settings, pods, and one name for all their admin addresses.

top        the chart's context
component  its label
name       the name of its objects
values     its part of the values
command    the subcommand
fixed      the settings that the chart writes
secrets    the Secrets that those name
port       where it serves
adminPort  where its metrics and health checks are
*/}}
{{- define "cql-throttle.workload" -}}
{{- $secrets := concat .secrets .values.secrets | compact | uniq -}}
{{- $scheme := ternary "HTTP" "HTTPS" (empty .values.adminTlsSecret) -}}
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ .name }}
  labels: {{- include "cql-throttle.selector" . | nindent 4 }}
data:
  settings.toml: {{ printf "%s\n%s" .fixed .values.settings | quote }}
---
apiVersion: v1
kind: Service
metadata:
  name: {{ .name }}-admin
  labels: {{- include "cql-throttle.selector" . | nindent 4 }}
spec:
  selector: {{- include "cql-throttle.selector" . | nindent 4 }}
  ports: [{ name: {{ if .values.adminTlsSecret }}admin-tls{{ else }}admin{{ end }}, port: {{ .adminPort }} }]
  clusterIP: None
  publishNotReadyAddresses: true
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: {{ .name }}
  labels: {{- include "cql-throttle.selector" . | nindent 4 }}
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {{- include "cql-throttle.selector" . | nindent 6 }}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ .name }}
  labels: {{- include "cql-throttle.selector" . | nindent 4 }}
spec:
  replicas: {{ .values.replicas }}
  strategy:
    rollingUpdate: { maxUnavailable: 0 }
  selector:
    matchLabels: {{- include "cql-throttle.selector" . | nindent 6 }}
  template:
    metadata:
      labels: {{- include "cql-throttle.selector" . | nindent 8 }}
      annotations:
        # A change to these needs a restart. Limits are reloaded under open connections.
        checksum/fixed-settings: {{ sha256sum .fixed }}
    spec:
      automountServiceAccountToken: false
      terminationGracePeriodSeconds: 30   # over shutdown.grace and shutdown.drain together
      imagePullSecrets: {{ toJson .top.Values.image.pullSecrets }}
      nodeSelector: {{ toJson .values.nodeSelector }}
      tolerations: {{ toJson .values.tolerations }}
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {{- include "cql-throttle.selector" . | nindent 14 }}
      securityContext:
        runAsNonRoot: true
        seccompProfile: { type: RuntimeDefault }
      containers:
        - name: cql-throttle
          image: {{ .top.Values.image.repository }}:{{ .top.Values.image.tag | default .top.Chart.AppVersion }}
          args: [{{ .command }}, --config, /etc/cql-throttle/settings.toml]
          env: {{ toJson .values.env }}
          ports:
            - { name: serve, containerPort: {{ .port }} }
            - { name: admin, containerPort: {{ .adminPort }} }
          readinessProbe:
            httpGet: { path: /ready, port: admin, scheme: {{ $scheme }} }
            periodSeconds: 2
          livenessProbe:
            httpGet: { path: /live, port: admin, scheme: {{ $scheme }} }
          resources: {{ toJson .values.resources }}
          securityContext:
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            capabilities: { drop: [ALL] }
          volumeMounts:
            - { name: settings, mountPath: /etc/cql-throttle }
            - { name: state, mountPath: /var/lib/cql-throttle }
            {{- range $index, $secret := $secrets }}
            - { name: secret-{{ $index }}, mountPath: /secrets/{{ $secret }} }
            {{- end }}
      volumes:
        - { name: settings, configMap: { name: {{ .name }} } }
        - { name: state, emptyDir: {} }
        {{- range $index, $secret := $secrets }}
        - { name: secret-{{ $index }}, secret: { secretName: {{ quote $secret }} } }
        {{- end }}
{{- end }}
