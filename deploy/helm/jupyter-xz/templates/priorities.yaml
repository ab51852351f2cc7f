{{- /* A test holds these equal to those of deploy/cluster.yaml. */}}
{{- if .Values.priorityClasses }}
apiVersion: scheduling.k8s.io/v1
kind: PriorityClass
metadata:
  name: jupyter-xz-low
value: -100
preemptionPolicy: Never
---
apiVersion: scheduling.k8s.io/v1
kind: PriorityClass
metadata:
  name: jupyter-xz-high
value: 1000
---
apiVersion: scheduling.k8s.io/v1
kind: PriorityClass
metadata:
  name: jupyter-xz-urgent
value: 10000
---
# No task takes a dev machine's place, and no dev machine takes a task's.
apiVersion: scheduling.k8s.io/v1
kind: PriorityClass
metadata:
  name: jupyter-xz-machine
value: 20000
preemptionPolicy: Never
{{- end }}
