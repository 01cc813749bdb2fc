# Two shares, each with a reader and a standby.
#
# A broken rollout halts with both old pods running: a new pod must pass `check` and then
# stay up for a while before an old one goes. A standby never tries its tables or its output,
# which is why `check` has to. The probes ask /ping, since /ready fails on a standby.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: cdc-orders
spec:
  replicas: 2
  minReadySeconds: 30
  progressDeadlineSeconds: 300
  strategy:
    rollingUpdate: { maxUnavailable: 0, maxSurge: 1 }
  selector:
    matchLabels: { app: cdc, share: orders }
  template:
    metadata:
      labels: { app: cdc, share: orders }
    spec:
      initContainers:
        - name: check
          image: connect
          args: [mssql-cdc, check, /config/pipeline.yaml]
          envFrom: [{ secretRef: { name: cdc } }]
          env: &orders
            - { name: CDC_SHARE, value: orders }
            - { name: CDC_TABLES, value: "[dbo.Ordini]" }
          terminationMessagePolicy: FallbackToLogsOnError
          volumeMounts: [{ name: config, mountPath: /config }]
      containers:
        - name: connect
          image: connect
          args: [run, /config/pipeline.yaml]
          envFrom: [{ secretRef: { name: cdc } }]
          env: *orders
          ports: [{ name: http, containerPort: 4195 }]
          readinessProbe:
            httpGet: { path: /ping, port: http }
          livenessProbe:
            httpGet: { path: /ping, port: http }
          resources:
            limits: { memory: 512Mi }
          volumeMounts: [{ name: config, mountPath: /config }]
      volumes: [{ name: config, configMap: { name: cdc-pipeline } }]
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: cdc-catalogue
spec:
  replicas: 2
  minReadySeconds: 30
  progressDeadlineSeconds: 300
  strategy:
    rollingUpdate: { maxUnavailable: 0, maxSurge: 1 }
  selector:
    matchLabels: { app: cdc, share: catalogue }
  template:
    metadata:
      labels: { app: cdc, share: catalogue }
    spec:
      initContainers:
        - name: check
          image: connect
          args: [mssql-cdc, check, /config/pipeline.yaml]
          envFrom: [{ secretRef: { name: cdc } }]
          env: &catalogue
            - { name: CDC_SHARE, value: catalogue }
            - { name: CDC_TABLES, value: "[dbo.Prodotti, dbo.Clienti]" }
          terminationMessagePolicy: FallbackToLogsOnError
          volumeMounts: [{ name: config, mountPath: /config }]
      containers:
        - name: connect
          image: connect
          args: [run, /config/pipeline.yaml]
          envFrom: [{ secretRef: { name: cdc } }]
          env: *catalogue
          ports: [{ name: http, containerPort: 4195 }]
          readinessProbe:
            httpGet: { path: /ping, port: http }
          livenessProbe:
            httpGet: { path: /ping, port: http }
          resources:
            limits: { memory: 512Mi }
          volumeMounts: [{ name: config, mountPath: /config }]
      volumes: [{ name: config, configMap: { name: cdc-pipeline } }]
