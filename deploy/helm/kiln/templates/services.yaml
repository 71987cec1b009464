{{- $protocol := ternary "https" "kubernetes.io/h2c" (not (empty .Values.tls.secret)) }}
{{- $httpProtocol := ternary "https" "http" (not (empty .Values.tls.secret)) -}}
apiVersion: v1
kind: Service
metadata:
  {{- include "kiln.metadata" . | nindent 2 }}
  {{- with .Values.service.annotations }}
  annotations:
    {{- toYaml . | nindent 4 }}
  {{- end }}
spec:
  type: {{ .Values.service.type }}
  selector:
    {{- include "kiln.selector" . | nindent 4 }}
  ports:
    - { name: grpc, port: {{ .Values.service.port }}, targetPort: grpc, appProtocol: {{ $protocol }} }
    {{- if .Values.http.enabled }}
    - { name: http, port: {{ .Values.http.port }}, targetPort: http, appProtocol: {{ $httpProtocol }} }
    {{- end }}
---
{{- /* Only this one has the metrics, which a load balancer must not expose. */}}
apiVersion: v1
kind: Service
metadata:
  name: {{ include "kiln.name" . }}-headless
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "kiln.labels" . | nindent 4 }}
    app.kubernetes.io/component: headless
spec:
  clusterIP: None
  selector:
    {{- include "kiln.selector" . | nindent 4 }}
  ports:
    - { name: grpc, port: 9000, targetPort: grpc, appProtocol: {{ $protocol }} }
    - { name: metrics, port: 9464, targetPort: metrics, appProtocol: http }
    {{- if .Values.http.enabled }}
    - { name: http, port: 8080, targetPort: http, appProtocol: {{ $httpProtocol }} }
    {{- end }}
---
{{- /* The way to a Pod that is not ready. It is headless, so that a caller can choose the Pod. */}}
apiVersion: v1
kind: Service
metadata:
  name: {{ include "kiln.name" . }}-repair
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "kiln.labels" . | nindent 4 }}
    app.kubernetes.io/component: repair
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector:
    {{- include "kiln.selector" . | nindent 4 }}
  ports:
    - { name: grpc, port: 9000, targetPort: grpc, appProtocol: {{ $protocol }} }
