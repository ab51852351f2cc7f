apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {{- include "xz.metadata" . | nindent 2 }}
spec:
  podSelector:
    matchLabels: {{- include "xz.selector" . | nindent 6 }}
  policyTypes: [Ingress]
  ingress: [{ports: [{port: http}]}]
---
# Machines and tasks take no connection. The hub comes in by port-forward, which no policy
# hinders, and it gives each task a policy that lets in the task's own pods.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: {{ .Release.Name }}-work
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "xz.labels" . | nindent 4 }}
spec:
  podSelector:
    matchLabels: {app.kubernetes.io/managed-by: jupyter-xz}
  policyTypes: [Ingress]
