# One share of a database's tables, sent to Kafka. Every share runs this file with
# its own CDC_SHARE and CDC_TABLES, and so has its own checkpoint in Redis.
# Order holds within a share, not between shares.
http:
  address: ${HTTP_ADDRESS:0.0.0.0:4195} # for the probe and for Prometheus

input:
  mssql_cdc:
    connection_string: ${MSSQL_DSN}
    databases: ${CDC_DATABASES:[]} # see tenants.yaml
    capture_instances: ${CDC_TABLES}
    start_from: snapshot
    server_time_zone: "${MSSQL_TIME_ZONE:}" # needed before SQL Server 2022
    checkpoint_cache: state
    checkpoint_key: ${CDC_SHARE}

cache_resources:
  - label: state
    redis:
      url: ${REDIS_URL}

output:
  cdc_kafka:
    brokers: ["${KAFKA_BROKERS}"]
