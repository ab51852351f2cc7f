{{- $bucket := dict "name" "bucket" "default" true }}
{{- $_ := set $bucket "url" (required "Set bucket.url, such as s3://ml-data." .Values.bucket.url) }}
{{- range list "endpoint" "region" }}
{{- $_ := set $bucket . (get $.Values.bucket . | default nil) }}
{{- end }}
{{- $group := dict "name" "cluster" "context" "in-cluster" "storage" "bucket" }}
{{- $_ := set $group "registry" (required "Set registry.address, such as registry.example.com/ml." .Values.registry.address) }}
{{- with .Values.registry.secret }}
{{- $_ := set $group "pull_secrets" (list .) }}
{{- end }}
{{- $group = mergeOverwrite $group .Values.group }}
{{- $keys := required "Set bucket.secret to the name of a Secret with the bucket's keys." .Values.bucket.secret }}
apiVersion: batch/v1
kind: Job
metadata:
  name: {{ .Release.Name }}-setup
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "xz.labels" . | nindent 4 }}
  annotations:
    helm.sh/hook: post-install,post-upgrade
    helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded
    helm.sh/hook-output-log-policy: hook-failed
spec:
  backoffLimit: 0
  template:
    spec:
      {{- include "xz.pod" . | nindent 6 }}
      restartPolicy: Never
      automountServiceAccountToken: false
      containers:
        - name: setup
          {{- include "xz.container" . | nindent 10 }}
          command: [python3, -m, jupyter_xz.client.provision]
          args: [{{ dict "storage" $bucket "group" $group | toJson | quote }}]
          env:
            - {name: XZ_URL, value: "http://{{ include "xz.name" . }}:8888"}
            - name: XZ_TOKEN
              valueFrom:
                secretKeyRef: {name: {{ include "xz.adminSecret" . | quote }}, key: token}
            {{- range list "AWS_ACCESS_KEY_ID" "AWS_SECRET_ACCESS_KEY" }}
            - name: {{ . }}
              valueFrom:
                secretKeyRef: {name: {{ quote $keys }}, key: {{ . }}}
            {{- end }}
          resources:
            requests: {cpu: 100m, memory: 256Mi}
            limits: {cpu: "1", memory: 256Mi}
