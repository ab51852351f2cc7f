apiVersion: apps/v1
kind: Deployment
metadata: {{- include "xz.metadata" . | nindent 2 }}
spec:
  replicas: 1
  # One hub holds the volume at a time. Machines and tasks run on in between.
  strategy: {type: Recreate}
  selector:
    matchLabels: {{- include "xz.selector" . | nindent 6 }}
  template:
    metadata:
      labels: {{- include "xz.selector" . | nindent 8 }}
    spec:
      {{- include "xz.pod" . | nindent 6 }}
      serviceAccountName: {{ include "xz.name" . }}
      # No task takes its place, and it takes no task's.
      priorityClassName: jupyter-xz-machine
      containers:
        - name: hub
          {{- include "xz.container" . | nindent 10 }}
          command: [jupyter-xz, serve, --team, --ip=0.0.0.0, --port=8888]
          args:
            - {{ printf "--url=%s" .Values.url | quote }}
            {{- with .Values.pageDomain }}
            - --XzApp.page_domain={{ . }}
            {{- end }}
          env:
            # Below the volume's root, which the hub does not own and so cannot close to others.
            - {name: XZ_HOME, value: /var/lib/jupyter-xz/home}
            - {name: HOME, value: /tmp}
            - {name: LOGNAME, value: admin}
            - name: XZ_TOKEN
              valueFrom:
                secretKeyRef: {name: {{ include "xz.adminSecret" . | quote }}, key: token}
            {{- if .Values.registry.secret }}
            - {name: REGISTRY_AUTH_FILE, value: /etc/jupyter-xz/registry/.dockerconfigjson}
            {{- end }}
            {{- range .Values.env }}
            - {{ toJson . }}
            {{- end }}
          ports: [{name: http, containerPort: 8888}]
          startupProbe:
            httpGet: {path: /xz/health, port: http}
            periodSeconds: 2
            timeoutSeconds: 5
            failureThreshold: 300
          readinessProbe:
            httpGet: {path: /xz/health, port: http}
            timeoutSeconds: 5
          livenessProbe:
            httpGet: {path: /xz/health, port: http}
            periodSeconds: 20
            timeoutSeconds: 10
            failureThreshold: 6
          resources: {{ toJson .Values.resources }}
          volumeMounts:
            - {name: state, mountPath: /var/lib/jupyter-xz}
            - {name: tmp, mountPath: /tmp}
            {{- if .Values.registry.secret }}
            - {name: registry, mountPath: /etc/jupyter-xz/registry, readOnly: true}
            {{- end }}
      volumes:
        - name: state
          persistentVolumeClaim: {claimName: {{ include "xz.name" . }}}
        - {name: tmp, emptyDir: {}}
        {{- with .Values.registry.secret }}
        - name: registry
          secret: {secretName: {{ quote . }}}
        {{- end }}
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  {{- include "xz.metadata" . | nindent 2 }}
  annotations: {helm.sh/resource-policy: keep}
spec:
  accessModes: [ReadWriteOnce]
  {{- with .Values.volume.storageClass }}
  storageClassName: {{ quote . }}
  {{- end }}
  resources:
    requests: {storage: {{ quote .Values.volume.size }}}
---
apiVersion: v1
kind: Service
metadata: {{- include "xz.metadata" . | nindent 2 }}
spec:
  selector: {{- include "xz.selector" . | nindent 4 }}
  ports: [{name: http, port: 8888, targetPort: http}]
