# Two shares, each with a reader and a standby. There is no readiness probe:
# a standby is not ready, and that would hold up a rolling update.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: cdc-orders
spec:
  replicas: 2
  selector:
    matchLabels: { app: cdc, share: orders }
  template:
    metadata:
      labels: { app: cdc, share: orders }
    spec:
      containers:
        - name: connect
          image: connect
          args: [run, /config/pipeline.yaml]
          envFrom: [{ secretRef: { name: cdc } }]
          env:
            - { name: CDC_SHARE, value: orders }
            - { name: CDC_TABLES, value: "[dbo.Ordini]" }
          ports: [{ name: http, containerPort: 4195 }]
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
  selector:
    matchLabels: { app: cdc, share: catalogue }
  template:
    metadata:
      labels: { app: cdc, share: catalogue }
    spec:
      containers:
        - name: connect
          image: connect
          args: [run, /config/pipeline.yaml]
          envFrom: [{ secretRef: { name: cdc } }]
          env:
            - { name: CDC_SHARE, value: catalogue }
            - { name: CDC_TABLES, value: "[dbo.Prodotti, dbo.Clienti]" }
          ports: [{ name: http, containerPort: 4195 }]
          livenessProbe:
            httpGet: { path: /ping, port: http }
          resources:
            limits: { memory: 512Mi }
          volumeMounts: [{ name: config, mountPath: /config }]
      volumes: [{ name: config, configMap: { name: cdc-pipeline } }]
