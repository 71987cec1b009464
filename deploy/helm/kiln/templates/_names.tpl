{{- /* Short enough for "-headless" or "-repair" to follow. */}}
{{- define "kiln.name" -}}
{{- $name := ternary .Release.Name (printf "%s-kiln" .Release.Name) (contains "kiln" .Release.Name) }}
{{- /* A Service's name must begin with a letter, and a release's need not. */}}
{{- $name = regexReplaceAll "^[0-9]" $name "kiln-${0}" }}
{{- .Values.fullnameOverride | default $name | replace "." "-" | trunc 54 | trimSuffix "-" }}
{{- end }}

{{- define "kiln.selector" -}}
app.kubernetes.io/name: kiln
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- /* The name differs, so that no Service, budget or policy takes the test's Pod for a server. */}}
{{- define "kiln.testSelector" -}}
app.kubernetes.io/name: kiln-test
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- define "kiln.labels" -}}
{{ include "kiln.selector" . }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
helm.sh/chart: {{ printf "%s-%s" .Chart.Name .Chart.Version | replace "+" "_" }}
{{- end }}

{{- /* What most objects' metadata holds. */}}
{{- define "kiln.metadata" -}}
name: {{ include "kiln.name" . | quote }}
namespace: {{ .Release.Namespace | quote }}
labels:
  {{- include "kiln.labels" . | nindent 2 }}
{{- end }}

{{- define "kiln.image" -}}
{{- $image := .Values.image }}
{{- if $image.digest }}
{{- printf "%s@%s" $image.repository $image.digest }}
{{- else }}
{{- printf "%s:%v" $image.repository ($image.tag | default .Chart.AppVersion) }}
{{- end }}
{{- end }}

{{- /* The key of the values of a claim that can be mounted on only one node, if there is one. */}}
{{- define "kiln.exclusiveClaim" -}}
{{- $models := .Values.models.persistence }}
{{- $cache := .Values.hub.cache }}
{{- if and $models.enabled (hasPrefix "ReadWriteOnce" $models.accessMode) -}}
models.persistence
{{- else if and $cache.existingClaim (hasPrefix "ReadWriteOnce" $cache.accessMode) -}}
hub.cache
{{- end }}
{{- end }}

{{- /* What the server's Pods and the test's both take from the values, as YAML. */}}
{{- define "kiln.placement" -}}
{{- with .Values.image.pullSecrets }}
imagePullSecrets:
  {{- range . }}
  - name: {{ quote . }}
  {{- end }}
{{- end }}
{{- range $key, $value := pick .Values "serviceAccountName" "nodeSelector" "tolerations" }}
{{- if $value }}
{{ dict $key $value | toYaml }}
{{- end }}
{{- end }}
{{- end }}
