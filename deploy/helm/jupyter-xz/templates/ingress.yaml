{{- if .Values.ingress.enabled }}
{{- $host := include "xz.host" . }}
{{- if eq $host "localhost" }}
{{- fail "An Ingress needs url, such as https://xz.example.com." }}
{{- end }}
{{- $hosts := list $host (printf "*.%s" (.Values.pageDomain | default $host)) }}
apiVersion: networking.k8s.io/v1
kind: Ingress
metadata:
  {{- include "xz.metadata" . | nindent 2 }}
  annotations: {{ toJson .Values.ingress.annotations }}
spec:
  {{- with .Values.ingress.className }}
  ingressClassName: {{ quote . }}
  {{- end }}
  {{- with .Values.ingress.tlsSecret }}
  tls: [{secretName: {{ quote . }}, hosts: {{ toJson $hosts }}}]
  {{- end }}
  rules:
    {{- range $hosts }}
    - host: {{ quote . }}
      http:
        paths:
          - path: /
            pathType: Prefix
            backend:
              service: {name: {{ include "xz.name" $ }}, port: {name: http}}
    {{- end }}
{{- end }}
