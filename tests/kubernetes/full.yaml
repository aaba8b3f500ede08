# Every object of the chart, every Secret and every field of the workload.
sidecar:
  image: registry.example.com/backstop:0.1.0
  imagePullPolicy: Always
  readinessProbe: true
  env: [{name: TZ, value: UTC}]
  volumeMounts: [{name: shared, mountPath: /run/orders}]
secrets:
  brokerUsername: {name: rabbitmq, key: login}
  brokerPassword: {name: rabbitmq}
  brokerCa: {name: rabbitmq-ca}
  brokerCert: {name: rabbitmq-client}
  brokerKey: {name: rabbitmq-client}
  appToken: {name: tokens, key: app}
  appCa: {name: orders-tls}
  appCert: {name: orders-tls}
  appKey: {name: orders-tls}
  controlToken: {name: tokens, key: control}
config:
  broker:
    url:
      - amqps://rabbitmq-0.messaging/shop
      - amqps://rabbitmq-1.messaging/shop
    consumerTimeout: 1h
    managementUrl: https://rabbitmq.messaging:15671
  app:
    url: https://localhost:8443
  listen:
    metrics: 0.0.0.0:9000
    control: 0.0.0.0:9001
  queues:
    order.notify:
      path: /notify
      concurrency: 4
      prefetch: 12
      timeout: 1m30s
      retry:
        maxRetries: 3
        delays: [500ms, 90s, 1.5h]
      deadLetter:
        queue: parked
        onStatus: [400, 409]
    invoices:
      contentType: text/xml
      retry:
        exponential: {initial: 5s, multiplier: 1.5, max: 1d}
      declare:
        type: quorum
        bindings: [{exchange: orders, routingKey: "order.#"}]
workload:
  image: registry.example.com/orders@sha256:e3b0c44298fc1c149afbf4c8996fb92427ae41e4649b934ca495991b7852b855
  name: order-service
  strategy: {rollingUpdate: {maxUnavailable: 0}}
  annotations: {owner: shop}
  podAnnotations: {cost-center: "42"}
  podLabels: {tier: backend}
  imagePullPolicy: IfNotPresent
  imagePullSecrets: [{name: registry}]
  command: [orders]
  args: [--port, "8443"]
  env: [{name: MODE, value: worker}]
  envFrom: [{configMapRef: {name: orders}}]
  ports: [{name: https, containerPort: 8443}, {containerPort: 9090}]
  startupProbe: {tcpSocket: {port: 8443}}
  livenessProbe: {tcpSocket: {port: 9090}}
  readinessProbe: {httpGet: {path: /ready, port: 9090}}
  lifecycle: {preStop: {exec: {command: [orders, stop]}}}
  terminationGracePeriodSeconds: 200
  podSecurityContext: {runAsUser: 1000, fsGroup: 1000}
  initContainers:
    - name: migrate
      image: registry.example.com/migrate:1.0.0
      securityContext:
        runAsNonRoot: true
        allowPrivilegeEscalation: false
        capabilities: {drop: [ALL]}
        seccompProfile: {type: RuntimeDefault}
  volumes: [{name: shared, emptyDir: {}}]
  volumeMounts: [{name: shared, mountPath: /run/orders}]
  serviceAccountName: default
  nodeSelector: {kubernetes.io/os: linux}
  affinity:
    nodeAffinity:
      requiredDuringSchedulingIgnoredDuringExecution:
        nodeSelectorTerms: [{matchExpressions: [{key: pool, operator: Exists}]}]
  tolerations: [{key: spot, operator: Exists}]
  topologySpreadConstraints:
    - {maxSkew: 1, topologyKey: topology.kubernetes.io/zone, whenUnsatisfiable: ScheduleAnyway}
  priorityClassName: system-cluster-critical
service: {enabled: true}
keda:
  enabled: true
  managementUrl: http://rabbitmq.messaging:15672
  credentials: {name: keda-rabbitmq, usernameKey: login}
  minReplicaCount: 0
  maxReplicaCount: 6
  advanced: {restoreToOriginalReplicaCount: true}
podDisruptionBudget: {enabled: true, maxUnavailable: 25%}
networkPolicy:
  enabled: true
  metricsFrom: [{namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: monitoring}}}]
  ingress: [{ports: [{port: 8443}]}]
  restrictEgress: true
  egress: [{ports: [{port: 5432}]}]
podMonitor: {enabled: true, labels: {release: prometheus}}
prometheusRule: {enabled: true, labels: {release: prometheus}}
dashboard: {enabled: true, annotations: {grafana_folder: Messaging}}
