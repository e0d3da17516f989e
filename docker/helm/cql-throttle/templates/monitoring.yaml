{{- $labels := include "cql-throttle.labels" . | fromYaml }}
{{- if .Values.monitoring.serviceMonitor }}
---
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  name: {{ .Release.Name }}
  labels: {{ merge (dict) $labels .Values.monitoring.labels | toJson }}
spec:
  # The alerts expect the job cql-throttle, which is this label's value.
  jobLabel: app.kubernetes.io/name
  selector:
    matchLabels: {{ toJson $labels }}
  endpoints:
    - port: admin
    {{- with .Values.gateway.adminTlsSecret }}
    - port: admin-tls
      scheme: https
      tlsConfig:
        ca: { secret: { name: {{ quote . }}, key: ca.crt } }
        serverName: {{ $.Release.Name }}-admin.{{ $.Release.Namespace }}.svc
    {{- end }}
{{- end }}
{{- if .Values.monitoring.alerts }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: {{ .Release.Name }}
  labels: {{ merge (dict) $labels .Values.monitoring.labels | toJson }}
spec: {{- .Files.Get "monitoring/alerts.yaml" | nindent 2 }}
{{- end }}
{{- if .Values.monitoring.dashboard }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ .Release.Name }}-dashboard
  labels: {{ merge (dict) $labels .Values.monitoring.dashboardLabels | toJson }}
data:
  cql-throttle.json: {{ .Files.Get "monitoring/dashboard.json" | quote }}
{{- end }}
