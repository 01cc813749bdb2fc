# Writes a table's rows, and then every change, to Kafka in Avro, and registers their schemas.
# To replace Debezium and its Avro converter, add format: debezium to the input.
#
#   mkdir -p state
#   MSSQL_DSN='sqlserver://reader:password@db:1433?database=shop' KAFKA_BROKERS=kafka:9092 \
#     REGISTRY_URL=http://registry:8081 connect run kafka-avro.yaml
input:
  mssql_cdc:
    connection_string: ${MSSQL_DSN}
    capture_instances: ["${CDC_TABLE:dbo.Prodotti}"]
    start_from: snapshot
    stop_at: ${CDC_STOP_AT:never}
    server_time_zone: "${MSSQL_TIME_ZONE:}" # needed before SQL Server 2022
    checkpoint_cache: state
    checkpoint_key: kafka_avro

cache_resources:
  - label: state
    file:
      directory: ${STATE_DIR:./state}

output:
  cdc_kafka:
    brokers: ["${KAFKA_BROKERS}"] # host:port, with commas between several
    encoding: avro
    schema_registry:
      url: ${REGISTRY_URL}
      username: "${REGISTRY_USER:}"
      password: "${REGISTRY_PASSWORD:}"
