{{- if not .Values.adminSecret }}
{{- $earlier := lookup "v1" "Secret" .Release.Namespace (include "xz.name" .) }}
apiVersion: v1
kind: Secret
metadata: {{- include "xz.metadata" . | nindent 2 }}
data:
  token: {{ dig "data" "token" (randAlphaNum 48 | b64enc) $earlier | quote }}
{{- end }}
