{{- with .Values.serviceMonitor }}
{{- if .enabled }}
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  name: {{ include "kiln.name" $ | quote }}
  namespace: {{ $.Release.Namespace | quote }}
  labels:
    {{- merge (include "kiln.labels" $ | fromYaml) .labels | toYaml | nindent 4 }}
spec:
  jobLabel: app.kubernetes.io/instance
  selector:
    matchLabels:
      {{- include "kiln.selector" $ | nindent 6 }}
      app.kubernetes.io/component: headless
  endpoints:
    - { port: metrics, path: /metrics, interval: {{ .interval }} }
{{- end }}
{{- end }}
