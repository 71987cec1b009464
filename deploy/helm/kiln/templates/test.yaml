{{- $tls := .Values.tls.secret }}
{{- $test := .Values.test -}}
apiVersion: v1
kind: Pod
metadata:
  name: {{ include "kiln.name" . }}-test
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- merge (include "kiln.testSelector" . | fromYaml) (include "kiln.labels" . | fromYaml) | toYaml | nindent 4 }}
    app.kubernetes.io/component: test
  annotations:
    helm.sh/hook: test
    {{- /* It stays until the next test, so that --logs can read it. */}}
    helm.sh/hook-delete-policy: before-hook-creation
spec:
  restartPolicy: Never
  automountServiceAccountToken: false
  enableServiceLinks: false
  securityContext:
    {{- toYaml .Values.podSecurityContext | nindent 4 }}
  containers:
    - name: test
      image: {{ include "kiln.image" . | quote }}
      imagePullPolicy: {{ .Values.image.pullPolicy }}
      command: [/opt/kiln/bin/kiln]
      args:
        - health
        - --embed=A kiln fires clay.
        - --address={{ include "kiln.name" . }}.{{ .Release.Namespace }}.svc:{{ .Values.service.port }}
        - --wait
        {{- /* Helm gives up after 5 minutes, and would not say why. */}}
        - --timeout=4m
        {{- if .Values.tokens.secret }}
        - --token-file=/secrets/token/token
        {{- end }}
        {{- if $tls }}
        - --tls
        {{- end }}
        {{- with $test.serverName }}
        - {{ printf "--tls-server-name=%s" . | quote }}
        {{- end }}
        {{- if $test.clientSecret }}
        - --tls-cert=/secrets/client/tls.crt
        - --tls-key=/secrets/client/tls.key
        {{- end }}
      env:
        {{- if $tls }}
        {{- /* Unlike --tls-ca, this gives way to the image's authorities if the file is missing. */}}
        - { name: GRPC_DEFAULT_SSL_ROOTS_FILE_PATH, value: /secrets/ca/ca.crt }
        {{- end }}
      terminationMessagePolicy: FallbackToLogsOnError
      resources:
        requests: { cpu: 100m, memory: 64Mi }
        limits: { cpu: 1, memory: 128Mi }
      securityContext:
        {{- toYaml .Values.securityContext | nindent 8 }}
      {{- $secrets := dict "token" .Values.tokens.secret "ca" ($test.caSecret | default $tls) "client" $test.clientSecret }}
      volumeMounts:
        {{- range $name, $secret := $secrets }}
        {{- if $secret }}
        - { name: {{ $name }}, mountPath: /secrets/{{ $name }}, readOnly: true }
        {{- end }}
        {{- end }}
  {{- /* Only these keys, and so never the server's private key. */}}
  {{- $keys := dict "token" (list "token") "ca" (list "ca.crt") "client" (list "tls.crt" "tls.key") }}
  volumes:
    {{- range $name, $secret := $secrets }}
    {{- if $secret }}
    - name: {{ $name }}
      secret:
        secretName: {{ quote $secret }}
        optional: {{ and (eq $name "ca") (not $test.caSecret) }}
        defaultMode: 288 # 0440
        items:
          {{- range get $keys $name }}
          - { key: {{ . }}, path: {{ . }} }
          {{- end }}
    {{- end }}
    {{- end }}
  {{- with (.Values.affinity).nodeAffinity }}
  affinity:
    nodeAffinity:
      {{- toYaml . | nindent 6 }}
  {{- end }}
  {{- include "kiln.placement" . | trim | nindent 2 }}
