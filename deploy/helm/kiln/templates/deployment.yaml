{{- include "kiln.check" . -}}
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "kiln.metadata" . | nindent 2 }}
spec:
  {{- if not .Values.autoscaling.enabled }}
  replicas: {{ .Values.replicas }}
  {{- end }}
  {{- if .Values.modelIds }}
  {{- /* Kubernetes' default, for everything but the download. */}}
  progressDeadlineSeconds: {{ add 600 .Values.hub.downloadSeconds }}
  {{- end }}
  strategy:
    {{- if include "kiln.exclusiveClaim" . }}
    {{- /* A new Pod on another node would wait for the volume for ever. */}}
    type: Recreate
    {{- else }}
    type: RollingUpdate
    rollingUpdate: { maxUnavailable: 0, maxSurge: 25% }
    {{- end }}
  selector:
    matchLabels:
      {{- include "kiln.selector" . | nindent 6 }}
  template:
    metadata:
      labels:
        {{- merge (include "kiln.labels" . | fromYaml) .Values.podLabels | toYaml | nindent 8 }}
      {{- with .Values.podAnnotations }}
      annotations:
        {{- toYaml . | nindent 8 }}
      {{- end }}
    spec:
      {{- include "kiln.pod" . | nindent 6 }}
