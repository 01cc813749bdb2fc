# kubectl create secret generic cdc --from-literal=MSSQL_DSN=... --from-literal=REDIS_URL=... --from-literal=KAFKA_BROKERS=...
# kubectl apply -k .
resources: [deployments.yaml] # or tenants.yaml, for many databases
configMapGenerator:
  - name: cdc-pipeline
    files: [pipeline.yaml]
images:
  - name: connect
    newName: registry.example.com/connect # built from the Dockerfile
