# One release a cluster. Its objects have fixed names, by which the parts of Roadstead know each other.

image:
  repository: roadstead
  tag: "" # The chart's appVersion.
  digest: "" # In place of the tag.
  pullPolicy: IfNotPresent
  pullSecrets: [] # Names of Secrets.

# Only decide and report, beside Kueue or MCAD: one pod of the queue, which can only read. Nothing else is installed.
observe: false

# Each component brings its own kinds, rights and webhooks. After turning one off, run `roadstead uninstall` for it.
queue:
  enabled: true
  # While the webhooks do not answer, refuse a job that a LocalQueue named `default` would have taken.
  guardDefaultQueues: true
  # Who may ask the live API, and so see the totals of clusters and queues. On GKE this default is any Google account.
  liveGroups: ["system:authenticated"]

offload:
  enabled: false # It may read and update every Secret, since Secrets follow pods.

schedules:
  enabled: false

bastion:
  enabled: false
  mode: auto # Or standalone, garden or extension.
  advertise: "" # HOST at which users reach the Service below, or HOST:PORT. Only a garden needs none.
  service:
    type: LoadBalancer
    port: 22
    nodePort: null
    # A Bastion names the addresses that it admits, so the client's must arrive.
    externalTrafficPolicy: Local
    loadBalancerSourceRanges: []

labs:
  enabled: false
  namespace: hobbyfarm # It is made if absent, and outlives the release.
  runTerraform: false
  api:
    # Only where the console is off. Otherwise the console's address serves the API too.
    ingress: {host: "", className: "", annotations: {}, tlsSecret: ""}
  shell:
    advertise: "" # HOST[:PORT] at which browsers reach the shell server. The Ingress's host is the default.
    machineDomain: "" # Serves each machine's pages from MACHINE.DOMAIN. The certificate must cover *.DOMAIN.
    # It serves learners' own pages, so it needs a host apart from the console's.
    ingress: {host: "", className: "", annotations: {}, tlsSecret: ""}

console:
  enabled: true
  # An Ingress is made once it has a host. Without `tlsSecret`, your ingress controller's own certificate is used.
  ingress: {host: "", className: "", annotations: {}, tlsSecret: ""}
  oidc:
    issuerUrl: ""
    clientId: ""
    clientSecret: {name: "", key: client-secret} # A public client has none.

webhooks:
  enabled: true
  # A Secret with tls.crt and tls.key for roadstead.NAMESPACE.svc, and ca.crt. Without it Roadstead makes its own.
  certSecret: ""

# Any other flag of `roadstead run`, for every Deployment. For instance {fair-sharing: true, start-timeout: 5m}.
flags:
  log-format: json

crds:
  install: true # By a Job, before each install and upgrade. A rollback or an uninstall leaves them.
  takeOver: [] # API groups whose definitions to replace although another project installed them.

uninstall:
  cleanUp: true # By a Job, which removes Roadstead's webhooks and finalizers.

deployments:
  all:
    replicas: 2
    disruptionBudget: true
    resources:
      requests: {cpu: 50m, memory: 64Mi}
    priorityClassName: ""
    nodeSelector: {kubernetes.io/os: linux}
    tolerations: []
    affinity: {}
    labels: {}
    annotations: {}
    serviceAnnotations: {}
    env: []
    volumes: []
    volumeMounts: []
  # The same keys, for one Deployment. The Jobs of `crds` and `uninstall` run where the controllers do.
  controllers: {}
  console: {}
  api: {}
  shell: {}
  jumpHost: {}

monitoring:
  serviceMonitor: {enabled: false, labels: {}, interval: 30s}
  alerts: {enabled: false, labels: {}} # A PrometheusRule.
  dashboard: # A ConfigMap, for Grafana's sidecar.
    enabled: false
    labels: {grafana_dashboard: "1"}
