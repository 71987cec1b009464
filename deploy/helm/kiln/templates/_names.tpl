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

{{- /* "true" if the models' claim can be mounted on only one node. */}}
{{- define "kiln.exclusiveClaim" -}}
{{- with .Values.models.persistence }}
{{- if and .enabled (hasPrefix "ReadWriteOnce" .accessMode) }}true{{ end }}
{{- end }}
{{- end }}
