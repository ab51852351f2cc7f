# Required. Built from deploy/Containerfile, of the same version as this chart.
image: ""

# Where browsers reach the hub. This default suits `kubectl port-forward`.
url: http://localhost:8888
# Machines' IDEs and TensorBoards are at xz-<id>.<pageDomain>. By default the host of `url`.
pageDomain: ""

# Required. Code, output, saves and /work/share go here. The hub and the pods must reach it.
bucket:
  url: ""  # s3://BUCKET[/PREFIX]
  endpoint: ""  # of a store other than AWS
  region: ""
  secret: ""  # has the keys AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY

# Required. The toolbox and saved images go here. The hub and the nodes must reach it.
registry:
  address: ""  # HOST[/PATH]
  secret: ""  # of the type kubernetes.io/dockerconfigjson, to push and to pull

# More fields of the group `cluster`, as `jupyter xz group show cluster` lists them under `spec`.
group: {}

# A Secret whose key `token` is the admin's token. By default the chart makes one.
adminSecret: ""

volume:
  size: 50Gi
  storageClass: ""

ingress:
  enabled: false
  className: ""
  annotations: {}
  tlsSecret: ""  # a certificate for the host of `url` and for *.<pageDomain>

# They belong to the whole cluster. Turn this off where they exist already.
priorityClasses: true

# Of the hub's pod.
env: []
resources:
  requests: {cpu: 250m, memory: 1Gi}
nodeSelector: {}
tolerations: []
