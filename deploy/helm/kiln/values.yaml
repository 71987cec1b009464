# With these values, one replica serves the image's examples to the Pods of its namespace.
# docs/deploying.md explains the choices.

image:
  # No image is published: build one, and push it or load it into the nodes.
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

# With none of persistence, volume and initContainer, the image's examples are served.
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

# More of kiln-server's flags, without the dashes, such as { threads-per-request: 2 }.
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
  # NetworkPolicy peers that may call, and that may scrape. An empty list allows nobody.
  callers:
    - podSelector: {}
  scrapers:
    - namespaceSelector: {}
  # Egress rules. The server makes no outgoing connections, so an empty list denies all egress. With
  # an init container, an empty list allows all egress.
  egress: []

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
