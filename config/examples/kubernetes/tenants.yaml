# Many databases, shared out over ten pods by the last digit of their names: pod 3 reads tenant_3, tenant_13 and so on.
#
# All pods have the same CDC_SHARE. A database's checkpoint is named after that and the database, so it goes
# on where it was if another pod's pattern takes it over. If two patterns match it, one of the pods stands by.
# There is no `check` ahead of the pod, since one tenant's fault must not keep the others from starting.
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: cdc-tenants
spec:
  replicas: 10
  serviceName: cdc-tenants
  podManagementPolicy: Parallel
  minReadySeconds: 30
  selector:
    matchLabels: { app: cdc, share: tenants }
  template:
    metadata:
      labels: { app: cdc, share: tenants }
    spec:
      containers:
        - name: connect
          image: connect
          args: [run, /config/pipeline.yaml]
          envFrom: [{ secretRef: { name: cdc } }]
          env:
            - name: POD_INDEX # Kubernetes sets this label from 1.28 on
              valueFrom: { fieldRef: { fieldPath: "metadata.labels['apps.kubernetes.io/pod-index']" } }
            - { name: CDC_SHARE, value: tenants }
            - { name: CDC_DATABASES, value: "[tenant_*$(POD_INDEX)]" }
            - { name: CDC_TABLES, value: "[dbo.*]" }
          ports: [{ name: http, containerPort: 4195 }]
          readinessProbe:
            httpGet: { path: /ping, port: http }
          livenessProbe:
            httpGet: { path: /ping, port: http }
          resources:
            limits: { memory: 1Gi }
          volumeMounts: [{ name: config, mountPath: /config }]
      volumes: [{ name: config, configMap: { name: cdc-pipeline } }]
