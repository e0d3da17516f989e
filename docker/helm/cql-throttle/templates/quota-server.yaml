{{- define "cql-throttle.quotaServerSettings" -}}
{{- $secret := required "a quota server needs mutual TLS; set quotaServer.tlsSecret" .tlsSecret -}}
quota_server.listen = "0.0.0.0:9181"
admin.listen = "0.0.0.0:9182"
tls.cert_file = "/secrets/{{ $secret }}/tls.crt"
tls.key_file = "/secrets/{{ $secret }}/tls.key"
tls.client_ca_file = "/secrets/{{ $secret }}/ca.crt"
{{- if .store }}
fleet.store = {{ toJson .store }}
{{- else if gt (int .replicas) 1 }}
{{- fail "each quota server would give out the whole quota; set quotaServer.store, or run one" }}
{{- end }}
{{- end }}

{{- if .Values.quotaServer.enabled }}
{{- $own := dict "top" . "component" "quota-server" "name" (printf "%s-quota" .Release.Name) "values" .Values.quotaServer }}
{{- $own = merge $own (dict "command" "quota-server" "port" 9181 "adminPort" 9182) }}
{{- $_ := set $own "fixed" (include "cql-throttle.quotaServerSettings" .Values.quotaServer) }}
{{- $_ = set $own "secrets" (list .Values.quotaServer.tlsSecret) }}
{{ include "cql-throttle.workload" $own }}
---
apiVersion: v1
kind: Service
metadata:
  name: {{ $own.name }}
  labels: {{- include "cql-throttle.selector" $own | nindent 4 }}
spec:
  selector: {{- include "cql-throttle.selector" $own | nindent 4 }}
  ports: [{ name: grpc, port: 9181 }]
{{- end }}
