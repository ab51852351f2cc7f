{{- define "xz.name" -}}
{{ .Release.Name }}-hub
{{- end }}

{{- define "xz.selector" -}}
app.kubernetes.io/name: jupyter-xz
app.kubernetes.io/instance: {{ .Release.Name | quote }}
app.kubernetes.io/component: hub
{{- end }}

{{- define "xz.labels" -}}
app.kubernetes.io/name: jupyter-xz
app.kubernetes.io/instance: {{ .Release.Name | quote }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
{{- end }}

{{- define "xz.metadata" -}}
name: {{ include "xz.name" . }}
namespace: {{ .Release.Namespace | quote }}
labels: {{- include "xz.labels" . | nindent 2 }}
{{- end }}

{{- define "xz.host" -}}
{{ (urlParse .Values.url).hostname }}
{{- end }}

{{- define "xz.adminSecret" -}}
{{ .Values.adminSecret | default (include "xz.name" .) }}
{{- end }}

{{/* What the hub's pod and the set-up's have in common. Both pass the `restricted` level. */}}
{{- define "xz.pod" -}}
enableServiceLinks: false
securityContext:
  runAsNonRoot: true
  runAsUser: 1000
  runAsGroup: 1000
  fsGroup: 1000
  # Or the kubelet would open the hub's private files to the group at each start.
  fsGroupChangePolicy: OnRootMismatch
  seccompProfile: {type: RuntimeDefault}
{{- with .Values.registry.secret }}
imagePullSecrets: [{name: {{ quote . }}}]
{{- end }}
nodeSelector: {{ toJson .Values.nodeSelector }}
tolerations: {{ toJson .Values.tolerations }}
{{- end }}

{{- define "xz.container" -}}
image: {{ required "Set image to the one that you built from deploy/Containerfile." .Values.image | quote }}
terminationMessagePolicy: FallbackToLogsOnError
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities: {drop: [ALL]}
{{- end }}
