{{- /* The Pod's spec. */}}
{{- define "kiln.pod" -}}
{{- $models := .Values.models }}
{{- $hub := .Values.hub }}
{{- $mounted := or $models.persistence.enabled $models.volume $models.initContainer }}
{{- /* The server names a lone model by its folder. */}}
{{- $folder := printf "/models/%s" $models.name | trimSuffix "/" }}
{{- $secrets := dict "tls" .Values.tls.secret "client-ca" .Values.tls.clientCaSecret "token" .Values.tokens.secret "admin-token" .Values.tokens.adminSecret "hub-token" $hub.tokenSecret "hub-ca" $hub.caSecret }}
{{- $shutdown := .Values.shutdown -}}
automountServiceAccountToken: false
{{- /* A Service's variables would begin with KILN_, as the server's own do. */}}
enableServiceLinks: false
terminationGracePeriodSeconds: {{ add $shutdown.delaySeconds $shutdown.drainSeconds 5 }}
securityContext:
  {{- toYaml .Values.podSecurityContext | nindent 2 }}
{{- with $models.initContainer }}
{{- $mount := dict "name" "models" "mountPath" $folder "subPath" $models.subPath }}
{{- $own := dict
  "env" (prepend (.env | default list) (dict "name" "MODELS" "value" $folder))
  "volumeMounts" (list $mount (dict "name" "tmp" "mountPath" "/tmp")) }}
{{- $defaults := dict "name" "models" "securityContext" $.Values.securityContext "resources" $.Values.resources }}
{{- range $key, $value := omit . "env" }}{{ $_ := set $defaults $key $value }}{{ end }}
initContainers:
  - {{- merge $own $defaults | toYaml | nindent 4 }}
{{- end }}
containers:
  - name: kiln
    image: {{ include "kiln.image" . | quote }}
    imagePullPolicy: {{ .Values.image.pullPolicy }}
    args:
      - --address={{ .Values.listenHost }}:9000
      - --health-address={{ .Values.listenHost }}:9001
      - --metrics-address={{ .Values.listenHost }}:9464
      {{- if .Values.http.enabled }}
      - --http-address={{ .Values.listenHost }}:8080
      {{- end }}
      - --shutdown-delay={{ $shutdown.delaySeconds }}s
      - --drain-timeout={{ $shutdown.drainSeconds }}s
      {{- if $mounted }}
      - --models={{ $folder }}
      - --poll-interval={{ $models.pollInterval }}
      {{- end }}
      {{- range .Values.modelIds }}
      - {{ printf "--model-id=%s" . | quote }}
      {{- end }}
      {{- with .Values.precision }}
      - --precision={{ . }}
      {{- end }}
      {{- if .Values.tls.secret }}
      - --tls-cert-file=/secrets/tls/tls.crt
      - --tls-key-file=/secrets/tls/tls.key
      {{- end }}
      {{- if .Values.tls.clientCaSecret }}
      - --tls-client-ca-file=/secrets/client-ca/ca.crt
      {{- end }}
      {{- if .Values.tokens.secret }}
      - --token-file=/secrets/token/token
      {{- end }}
      {{- if .Values.tokens.adminSecret }}
      - --admin-token-file=/secrets/admin-token/token
      {{- end }}
      {{- range $name, $value := .Values.flags }}
      {{- /* Helm would print a large number with an exponent. */}}
      - {{ printf "--%s=%s" $name (ternary $value (toJson $value) (kindIs "string" $value)) | quote }}
      {{- end }}
    env:
      {{- if not .Values.resources.limits.cpu }}
      {{- /* With no quota to go by, the server would start a thread for each CPU of the node. */}}
      - name: KILN_THREADS
        valueFrom:
          resourceFieldRef: { resource: requests.cpu }
      {{- end }}
      {{- if .Values.modelIds }}
      {{- if not $mounted }}
      {{- /* The image's own value is its examples. */}}
      - { name: KILN_MODELS, value: "" }
      {{- end }}
      - { name: HF_HOME, value: /cache }
      {{- end }}
      {{- if $hub.tokenSecret }}
      - { name: HF_TOKEN_PATH, value: /secrets/hub-token/token }
      {{- end }}
      {{- with $hub.endpoint }}
      - { name: HF_ENDPOINT, value: {{ quote . }} }
      {{- end }}
      {{- if $hub.caSecret }}
      - { name: SSL_CERT_FILE, value: /secrets/hub-ca/ca.crt }
      {{- end }}
      {{- if $hub.offline }}
      - { name: HF_HUB_OFFLINE, value: "1" }
      {{- end }}
      {{- with .Values.env }}
      {{- toYaml . | nindent 6 }}
      {{- end }}
    ports:
      - { name: grpc, containerPort: 9000 }
      - { name: health, containerPort: 9001 }
      - { name: metrics, containerPort: 9464 }
      {{- if .Values.http.enabled }}
      - { name: http, containerPort: 8080 }
      {{- end }}
    {{- /* The kubelet does not speak TLS, so the probes have a port of their own. */}}
    {{- range $kind, $service := dict "startup" "liveness" "liveness" "liveness" "readiness" "" }}
    {{ $kind }}Probe:
      grpc: { port: 9001, service: {{ quote $service }} }
      {{- get $.Values.probes $kind | toYaml | nindent 6 }}
    {{- end }}
    {{- /* A server that cannot start says why in its last line. */}}
    terminationMessagePolicy: FallbackToLogsOnError
    resources:
      {{- toYaml .Values.resources | nindent 6 }}
    securityContext:
      {{- toYaml .Values.securityContext | nindent 6 }}
    volumeMounts:
      {{- if $mounted }}
      - name: models
        mountPath: {{ $folder }}
        subPath: {{ $models.subPath | quote }}
        readOnly: {{ not .Values.tokens.adminSecret }}
      {{- end }}
      {{- if .Values.modelIds }}
      - { name: cache, mountPath: /cache, readOnly: {{ $hub.offline }} }
      {{- end }}
      {{- range $name, $secret := $secrets }}
      {{- if $secret }}
      - { name: {{ $name }}, mountPath: /secrets/{{ $name }}, readOnly: true }
      {{- end }}
      {{- end }}
volumes:
  {{- if $mounted }}
  - name: models
    {{- if $models.persistence.enabled }}
    persistentVolumeClaim:
      claimName: {{ $models.persistence.existingClaim | default (include "kiln.name" .) | quote }}
      readOnly: {{ not (or .Values.tokens.adminSecret $models.initContainer) }}
    {{- else }}
    {{- $models.volume | default (dict "emptyDir" dict) | toYaml | nindent 4 }}
    {{- end }}
  {{- end }}
  {{- if $hub.cache.existingClaim }}
  - name: cache
    persistentVolumeClaim: { claimName: {{ quote $hub.cache.existingClaim }}, readOnly: {{ $hub.offline }} }
  {{- else if .Values.modelIds }}
  - { name: cache, emptyDir: { sizeLimit: {{ toJson $hub.cache.sizeLimit }} } }
  {{- end }}
  {{- if $models.initContainer }}
  - { name: tmp, emptyDir: {} }
  {{- end }}
  {{- /* Only these keys: an authority's Secret may hold its private key too. */}}
  {{- $keys := dict "tls" (list "tls.crt" "tls.key") "client-ca" (list "ca.crt") "hub-ca" (list "ca.crt") }}
  {{- range $name, $secret := $secrets }}
  {{- if $secret }}
  - name: {{ $name }}
    secret:
      secretName: {{ quote $secret }}
      defaultMode: 288 # 0440
      items:
        {{- range get $keys $name | default (list "token") }}
        - { key: {{ . }}, path: {{ . }} }
        {{- end }}
  {{- end }}
  {{- end }}
{{- $own := dict "labelSelector" (dict "matchLabels" (include "kiln.selector" . | fromYaml)) }}
topologySpreadConstraints:
  {{- range .Values.topologySpreadConstraints }}
  - {{- ternary . (merge (deepCopy .) $own) (hasKey . "labelSelector") | toYaml | nindent 4 }}
  {{- end }}
{{- include "kiln.placement" . }}
{{- range $key, $value := pick .Values "priorityClassName" "affinity" }}
{{- if $value }}
{{ dict $key $value | toYaml }}
{{- end }}
{{- end }}
{{- end }}
