{{- /* Refuses values that are each allowed by the schema, but not together. */}}
{{- define "kiln.check" -}}
{{- $models := .Values.models }}
{{- $claim := $models.persistence }}
{{- if and $claim.enabled $models.volume }}
{{- fail "set models.persistence or models.volume, not both" }}
{{- end }}
{{- if and $models.initContainer $models.volume }}
{{- fail "models.initContainer cannot write to models.volume, which is read-only" }}
{{- end }}
{{- if and $claim.existingClaim (not $claim.enabled) }}
{{- fail "models.persistence.existingClaim needs models.persistence.enabled" }}
{{- end }}
{{- if and (or $models.name $models.subPath) (not (or $claim.enabled $models.volume $models.initContainer)) }}
{{- fail "models.name and models.subPath need models.persistence, models.volume or models.initContainer" }}
{{- end }}
{{- if and .Values.tokens.adminSecret (not $claim.enabled) }}
{{- fail "tokens.adminSecret needs models.persistence.enabled: uploads and training would be lost with the Pod" }}
{{- end }}
{{- if and $claim.enabled (eq $claim.accessMode "ReadOnlyMany") (or .Values.tokens.adminSecret $models.initContainer) }}
{{- fail "tokens.adminSecret and models.initContainer write to the claim, but models.persistence.accessMode is ReadOnlyMany" }}
{{- end }}
{{- range .Values.env }}
{{- if eq (toString .name) "KILN_ADMIN_TOKEN_FILE" }}
{{- fail "env cannot turn on admin calls: set tokens.adminSecret" }}
{{- end }}
{{- end }}
{{- $scaling := .Values.autoscaling }}
{{- $most := ternary $scaling.maxReplicas .Values.replicas $scaling.enabled | int }}
{{- if and (include "kiln.exclusiveClaim" .) (gt $most 1) }}
{{- fail (printf "%d replicas cannot share a claim that is %s: set models.persistence.accessMode to ReadWriteMany" $most $claim.accessMode) }}
{{- end }}
{{- if and $scaling.enabled (gt (int $scaling.minReplicas) $most) }}
{{- fail "autoscaling.minReplicas is above autoscaling.maxReplicas" }}
{{- end }}
{{- if and .Values.tls.clientCaSecret (not .Values.tls.secret) }}
{{- fail "tls.clientCaSecret needs tls.secret" }}
{{- end }}
{{- if and .Values.tokens.secret (eq .Values.tokens.secret .Values.tokens.adminSecret) }}
{{- fail "tokens.secret and tokens.adminSecret are one Secret, so every caller would be an admin" }}
{{- end }}
{{- end }}
