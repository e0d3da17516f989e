{{- define "cql-throttle.clientTlsSecret" -}}
{{- with .Values.quotaServer }}{{ if .enabled }}{{ .clientTlsSecret | default .tlsSecret }}{{ end }}{{ end -}}
{{- end }}

{{- define "cql-throttle.gatewaySettings" -}}
{{- $gateway := .Values.gateway -}}
{{- /* Kubernetes sets this variable from the Service. */ -}}
{{- $clusterIP := printf "${%s_SERVICE_HOST}" (.Release.Name | upper | replace "-" "_") -}}
listen = "0.0.0.0:9042"
advertise_address = {{ $gateway.advertiseAddress | default $clusterIP | quote }}
state_dir = "/var/lib/cql-throttle"
cassandra.nodes = {{ $gateway.nodes | default nil | required "set gateway.nodes to Cassandra's contact points" | toJson }}
cassandra.topology = "gateway"
admin.listen = "0.0.0.0:9180"
{{- with $gateway.adminSecret }}
admin.token_file = "/secrets/{{ . }}/admin.token"
{{- end }}
{{- with $gateway.adminTlsSecret }}
admin.tls.cert_file = "/secrets/{{ . }}/tls.crt"
admin.tls.key_file = "/secrets/{{ . }}/tls.key"
{{- end }}
{{- with include "cql-throttle.clientTlsSecret" . }}
fleet.store = "grpcs://{{ $.Release.Name }}-quota.{{ $.Release.Namespace }}.svc:9181"
fleet.tls.ca_file = "/secrets/{{ . }}/ca.crt"
fleet.tls.cert_file = "/secrets/{{ . }}/tls.crt"
fleet.tls.key_file = "/secrets/{{ . }}/tls.key"
{{- end }}
{{- end }}

{{- if .Values.gateway.enabled }}
{{- $own := dict "top" . "component" "gateway" "name" .Release.Name "values" .Values.gateway }}
{{- $own = merge $own (dict "command" "run" "port" 9042 "adminPort" 9180) }}
{{- $_ := set $own "fixed" (include "cql-throttle.gatewaySettings" .) }}
{{- $_ = set $own "secrets" (list .Values.gateway.adminSecret .Values.gateway.adminTlsSecret (include "cql-throttle.clientTlsSecret" .)) }}
{{ include "cql-throttle.workload" $own }}
---
apiVersion: v1
kind: Service
metadata:
  name: {{ $own.name }}
  labels: {{- include "cql-throttle.selector" $own | nindent 4 }}
  annotations: {{ toJson .Values.gateway.service.annotations }}
spec:
  type: {{ .Values.gateway.service.type }}
  selector: {{- include "cql-throttle.selector" $own | nindent 4 }}
  ports: [{ name: cql, port: 9042 }]
{{- end }}
