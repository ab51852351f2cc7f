# All that a hub needs in a group's namespace. Apply it there, and bind it to the hub's user:
#   kubectl -n NAMESPACE apply -f deploy/role.yaml
#   kubectl -n NAMESPACE create rolebinding jupyter-xz --role jupyter-xz --user USER
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: jupyter-xz
rules:
  - apiGroups: [""]
    resources: [pods]
    verbs: [get, list, watch, create, patch, delete, deletecollection]
  - apiGroups: [""]
    resources: [pods/portforward]
    verbs: [get, create]
  - apiGroups: [batch]
    resources: [jobs]
    verbs: [get, list, watch, create, patch, delete]
  - apiGroups: [""]
    resources: [services]
    verbs: [get, create, deletecollection]
  - apiGroups: [networking.k8s.io]
    resources: [networkpolicies]
    verbs: [create, delete]
  - apiGroups: [""]
    resources: [secrets]
    verbs: [create, delete]
  - apiGroups: [""]
    resources: [persistentvolumeclaims]
    verbs: [get, create, patch, delete]
  - apiGroups: [""]
    resources: [events]
    verbs: [list]
  - apiGroups: [""]
    resources: [resourcequotas]
    verbs: [list, watch]
