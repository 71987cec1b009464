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
{{- if eq (toString .name) "KILN_HTTP_ADDRESS" }}
{{- fail "env cannot turn on HTTP: set http.enabled" }}
{{- end }}
{{- end }}
{{- $hub := .Values.hub }}
{{- if and (or $hub.tokenSecret $hub.endpoint $hub.caSecret $hub.offline $hub.cache.existingClaim) (not .Values.modelIds) }}
{{- fail "the values under hub need modelIds" }}
{{- end }}
{{- if and $hub.offline (not $hub.cache.existingClaim) }}
{{- fail "hub.offline needs hub.cache.existingClaim: a new Pod's emptyDir has no models" }}
{{- end }}
{{- if and (eq $hub.cache.accessMode "ReadOnlyMany") (not $hub.offline) }}
{{- fail "a download writes to the cache, but hub.cache.accessMode is ReadOnlyMany: set hub.offline" }}
{{- end }}
{{- if and $hub.cache.existingClaim (eq $hub.cache.existingClaim $claim.existingClaim) }}
{{- fail "hub.cache and models.persistence need a claim each" }}
{{- end }}
{{- if and $hub.tokenSecret (has $hub.tokenSecret (values .Values.tokens)) }}
{{- fail "hub.tokenSecret is one of the Secrets under tokens, so the Hub would be sent a token of Kiln's" }}
{{- end }}
{{- if and .Values.http.enabled (eq (int .Values.http.port) (int .Values.service.port)) }}
{{- fail "http.port and service.port are the same" }}
{{- end }}
{{- if and (or .Values.test.serverName .Values.test.caSecret .Values.test.clientSecret) (not .Values.tls.secret) }}
{{- fail "the values under test need tls.secret" }}
{{- end }}
{{- $scaling := .Values.autoscaling }}
{{- $most := ternary $scaling.maxReplicas .Values.replicas $scaling.enabled | int }}
{{- $exclusive := include "kiln.exclusiveClaim" . }}
{{- if and $exclusive (gt $most 1) }}
{{- $mode := (ternary $hub.cache $claim (eq $exclusive "hub.cache")).accessMode }}
{{- fail (printf "%d replicas cannot share a claim that is %s: set %s.accessMode to ReadWriteMany" $most $mode $exclusive) }}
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
