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
    {{- /* A rule with no peers would allow everyone. */}}
    {{- with .callers }}
    - ports:
        - { port: 9000, protocol: TCP }
        {{- if $.Values.http.enabled }}
        - { port: 8080, protocol: TCP }
        {{- end }}
      from:
        {{- toYaml . | nindent 8 }}
        - podSelector:
            matchLabels:
              {{- include "kiln.testSelector" $ | nindent 14 }}
    {{- end }}
    {{- with .scrapers }}
    - ports: [{ port: 9464, protocol: TCP }]
      from:
        {{- toYaml . | nindent 8 }}
    {{- end }}
  {{- $downloads := and $.Values.modelIds (not $.Values.hub.offline) }}
  {{- if and $.Values.models.initContainer (not .egress) }}
  egress: [{}]
  {{- else if or .egress $downloads }}
  egress:
    {{- with .egress }}
    {{- toYaml . | nindent 4 }}
    {{- end }}
    {{- if $downloads }}
    {{- /* Clusters differ in where their resolver is: a Pod, the node, or outside. */}}
    - ports: [{ port: 53, protocol: UDP }, { port: 53, protocol: TCP }]
    {{- /* A mirror on another port may still redirect to HTTPS. */}}
    {{- $url := urlParse $.Values.hub.endpoint }}
    {{- $port := regexFind ":[0-9]+$" $url.host | trimPrefix ":" | default (ternary "80" "443" (eq $url.scheme "http")) }}
    - ports:
        {{- range list 443 (atoi $port) | uniq }}
        - { port: {{ . }}, protocol: TCP }
        {{- end }}
      {{- with .hubPeers }}
      to:
        {{- toYaml . | nindent 8 }}
      {{- end }}
    {{- end }}
  {{- end }}
{{- end }}
{{- end }}
