# Optional, and for the whole cluster: what node-level features and priorities need.
#   kubectl apply -f deploy/cluster.yaml
#   kubectl create clusterrolebinding jupyter-xz-nodes --clusterrole jupyter-xz-nodes --user USER

# To show each node's free resources.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: jupyter-xz-nodes
rules:
  - apiGroups: [""]
    resources: [nodes, pods]
    verbs: [list]
---
# To have the hub taint a dedicated group's nodes. An admin can do that instead.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: jupyter-xz-dedicate
rules:
  - apiGroups: [""]
    resources: [nodes]
    verbs: [list, patch]
---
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
