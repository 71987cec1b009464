# With these values, one replica serves the image's examples to the Pods of its namespace.
# docs/deploying.md explains the choices.

image:
  # The chart of a release names the release's image. From a checkout, name one that you built.
  repository: kiln
  # The chart's appVersion if empty. A digest takes the place of the tag.
  tag: ""
  digest: ""
  pullPolicy: IfNotPresent
  pullSecrets: []

# The name of the chart's objects. By default the release's name, with -kiln added unless it has
# "kiln" in it.
fullnameOverride: ""

# Used only if autoscaling is off.
replicas: 1

# The server takes its thread count and all its memory bounds from these. Give it whole CPUs.
# With limits.cpu set to null, the threads follow requests.cpu.
resources:
  requests: { cpu: 1, memory: 512Mi }
  limits: { cpu: 1, memory: 512Mi }

# Models of the Hugging Face Hub, each [NAME=]ID[@REVISION]. A Pod downloads those that its cache
# lacks. Give a commit as the revision, so that Pods which start on different days agree.
# The default memory limit holds one model of about 100 MB; raise it for more.
modelIds: []
# f32, bf16 or int8, for modelIds and for Hugging Face folders without a manifest. f32 if empty.
precision: ""

# How modelIds are fetched and kept.
hub:
  # A Secret with the key `token`, for private and gated models.
  tokenSecret: ""
  # A mirror's URL. The public Hub if empty.
  endpoint: ""
  # A Secret with the key `ca.crt`: the authorities to trust for downloads, in place of the image's.
  caSecret: ""
  # Use only what is in cache.existingClaim, and open no egress.
  offline: false
  # How long a Pod may take to download, before its rollout counts as failed.
  downloadSeconds: 1800
  cache:
    # A PersistentVolumeClaim that holds an HF_HOME. If empty, each Pod has an emptyDir.
    existingClaim: ""
    # The claim's. More than one replica needs ReadWriteMany or ReadOnlyMany.
    accessMode: ReadWriteOnce
    # The emptyDir's.
    sizeLimit: 10Gi

# With no modelIds, and none of persistence, volume and initContainer, the image's examples are served.
models:
  # A PersistentVolumeClaim: the only place that uploads and training may write to.
  persistence:
    enabled: false
    # If empty, the chart makes a claim, which `helm uninstall` leaves in place.
    existingClaim: ""
    # Set this for an existing claim too. More than one replica needs ReadWriteMany or ReadOnlyMany.
    accessMode: ReadWriteOnce
    size: 10Gi
    # The cluster's default if empty.
    storageClass: ""
  # Or another source of a volume, mounted read-only, such as { configMap: { name: norms } }.
  volume: {}
  # A container that puts the models in $MODELS before the server starts: on the claim if there is
  # one, and otherwise in an emptyDir. It needs an image. It has a writable /tmp.
  initContainer: {}
  # The folder of the volume to use, if not its root.
  subPath: ""
  # If that folder is one model and not a repository, the name to serve it under.
  name: ""
  # How often to look for changes; 0s for never.
  pollInterval: 10s

# Secrets in the release's namespace. The server takes up their changes without a restart.
tls:
  # Has tls.crt and tls.key, as from `kubectl create secret tls` or cert-manager.
  secret: ""
  # Has ca.crt, the authorities of the callers' certificates. It turns on mutual TLS.
  clientCaSecret: ""
# Each has the key `token`, with one token a line.
tokens:
  # Required of every caller.
  secret: ""
  # Turns on the admin calls, uploads and training among them. It needs models.persistence.
  adminSecret: ""

# The Pod's grace period is the sum of these two, plus 5 seconds.
shutdown:
  # How long to keep serving after failing readiness, so that callers and proxies can notice.
  delaySeconds: 5
  # How long to wait for open calls after that.
  drainSeconds: 20

# More of kiln-server's flags, without the dashes, such as { max-batch-size: 8 }. A request uses the
# replica's idle CPUs, unless { threads-per-request: N } fixes its threads.
flags:
  log-format: json
env: []
# "[::]" where Pods are reached over IPv6.
listenHost: 0.0.0.0

probes:
  # The startup and liveness probes only check that the server responds, so neither limits the time
  # that models take to load.
  startup: { periodSeconds: 1, timeoutSeconds: 3, failureThreshold: 60 }
  liveness: { periodSeconds: 10, timeoutSeconds: 5, failureThreshold: 6 }
  readiness: { periodSeconds: 2, timeoutSeconds: 3, failureThreshold: 3 }

# There are also two headless Services: NAME-headless, for clients that balance their own calls, and
# NAME-repair, which lists the Pods that are not ready too.
service:
  type: ClusterIP
  port: 9000
  annotations: {}

# OpenAI's, Cohere's and TEI's APIs, and the Open Inference Protocol's REST. The values under tls,
# tokens and networkPolicy apply to them as to gRPC.
http:
  enabled: false
  # On the Service. The Pods listen on 8080.
  port: 8080

# `helm test` calls the Service with tokens.secret. These say how it uses TLS.
test:
  # A name in the server's certificate. If empty, NAME.NAMESPACE.svc.
  serverName: ""
  # Has ca.crt, the authority of the server's certificate. If empty, tls.secret's ca.crt is used or,
  # if it has none, the public authorities.
  caSecret: ""
  # Has a caller's tls.crt and tls.key. With tls.clientCaSecret, the test fails without it.
  clientSecret: ""

autoscaling:
  enabled: false
  minReplicas: 2
  maxReplicas: 10
  # A percentage of requests.cpu.
  targetCpuUtilization: 70
  # More of a HorizontalPodAutoscaler's metrics, and its behavior.
  metrics: []
  behavior: {}

disruptionBudget:
  enabled: true
  maxUnavailable: 1

networkPolicy:
  enabled: true
  # NetworkPolicy peers that may call, and that may scrape. An empty list allows nobody. Unless
  # callers is empty, the Pod of `helm test` may call too.
  callers:
    - podSelector: {}
  scrapers:
    - namespaceSelector: {}
  # Egress rules. An empty list denies all egress or, with an init container, allows all of it.
  # modelIds adds rules for DNS, and for HTTPS and the port of hub.endpoint.
  egress: []
  # The peers of that last rule. Anywhere if empty, since the Hub's addresses change.
  hubPeers: []

# Needs the Prometheus Operator.
serviceMonitor:
  enabled: false
  interval: 30s
  labels: {}

# The namespace's default if empty. Its API token is never mounted.
serviceAccountName: ""
podAnnotations: {}
podLabels: {}
podSecurityContext:
  runAsNonRoot: true
  runAsUser: 65532
  runAsGroup: 65532
  fsGroup: 65532
  fsGroupChangePolicy: OnRootMismatch
  seccompProfile: { type: RuntimeDefault }
# For the server's container, and for an init container that sets none of its own.
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities: { drop: [ALL] }

nodeSelector:
  kubernetes.io/arch: amd64
  kubernetes.io/os: linux
tolerations: []
affinity: {}
# A constraint without a labelSelector gets one that selects the release's Pods.
topologySpreadConstraints:
  - { topologyKey: kubernetes.io/hostname, maxSkew: 1, whenUnsatisfiable: ScheduleAnyway }
priorityClassName: ""
