# Only `image` is required. docs/kubernetes.md explains the rest.

# An image built from deploy/Dockerfile, with its tag or digest.
image: ""
imagePullPolicy: IfNotPresent
imagePullSecrets: []

# Measure the nodes' own network instead of the pod network. To watch both, install two releases.
hostNetwork: false

# The tags that come from each node's labels, as TAG: LABEL. Yours are added to these, and null removes one.
# With none left, the pods get no access to the Kubernetes API.
nodeLabels:
  region: topology.kubernetes.io/region
  zone: topology.kubernetes.io/zone

# Further flags of `dmfpeer run`, such as --target=orders-db=db1.example.com.
extraArgs: []

key:
  # A Secret of yours with the entry cluster.key. Without one, the chart makes a key once.
  existingSecret: ""

state:
  # A folder that every node has and every user may write, in which the release gets a folder of its own.
  # With "" the state lasts only as long as the pod, and the pod meets the "restricted" security standard.
  hostPath: /var/tmp

service:
  # The Service through which a pod asks its own node's daemon. Without it, the API listens on loopback.
  # It is on by default, except with hostNetwork, where it opens the API and DNS on the node's addresses.
  enabled: null
  # A fixed address, for a resolver's configuration.
  clusterIP: ""

clusterDomain: cluster.local

# The ports in the pod, or with hostNetwork on the node. The Service always has 80, 7471 and 53.
ports:
  peer: 7470
  api: 7471
  dns: 7453
  metrics: 9470

networkPolicy:
  # Lets only the release's own pods reach the peer port, and only these the others. Each is a list as in a
  # NetworkPolicy's `from`, and an empty one lets nobody in.
  enabled: false
  clients:
    - namespaceSelector: {}
  scrapers:
    - namespaceSelector: {}

# These two need the Prometheus Operator, and `labels` must be what its Prometheus selects.
podMonitor:
  enabled: false
  labels: {}
  interval: 15s
  # Gives the series the nodeLabels as tag_zone and so on. Prometheus must be allowed to list and watch nodes.
  nodeTags: true
prometheusRule:
  enabled: false
  labels: {}

# There is no CPU limit, since a throttled daemon answers probes late.
resources:
  requests:
    cpu: 20m
    memory: 96Mi
  limits:
    memory: 512Mi

# A pod that tolerated every taint would stay on a node that an autoscaler removes, and so be reported as down.
tolerations:
  - key: node-role.kubernetes.io/control-plane
    operator: Exists
    effect: NoSchedule
nodeSelector:
  kubernetes.io/os: linux
affinity: {}
priorityClassName: ""
podLabels: {}
podAnnotations: {}
# How many pods an upgrade replaces at a time.
maxUnavailable: 10%
