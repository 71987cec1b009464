{{- with .Values.networkPolicy }}
{{- if .enabled }}
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  {{- include "kiln.metadata" $ | nindent 2 }}
spec:
  podSelector:
    matchLabels:
      {{- include "kiln.selector" $ | nindent 6 }}
  policyTypes: [Ingress, Egress]
  {{- /* The probes need no rule: a Pod's own node can always reach it. */}}
  ingress:
    {{- range $port, $peers := dict "9000" .callers "9464" .scrapers }}
    {{- /* A rule with no peers would allow everyone. */}}
    {{- if $peers }}
    - ports: [{ port: {{ $port }}, protocol: TCP }]
      from:
        {{- toYaml $peers | nindent 8 }}
    {{- end }}
    {{- end }}
  {{- if .egress }}
  egress:
    {{- toYaml .egress | nindent 4 }}
  {{- else if $.Values.models.initContainer }}
  egress: [{}]
  {{- end }}
{{- end }}
{{- end }}
