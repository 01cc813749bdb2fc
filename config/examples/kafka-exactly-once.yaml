# Writes a table's rows, and then every change, to Kafka exactly once. The checkpoint is in Kafka too, so this needs no disk.
# Consumers must set isolation.level=read_committed. Start a second copy, and it stands by.
#
#   MSSQL_DSN='sqlserver://reader:password@db:1433?database=shop' KAFKA_BROKERS=kafka:9092 connect run kafka-exactly-once.yaml
input:
  mssql_cdc:
    connection_string: ${MSSQL_DSN}
    capture_instances: ["${CDC_TABLE:dbo.Prodotti}"]
    start_from: snapshot
    stop_at: ${CDC_STOP_AT:never}
    server_time_zone: "${MSSQL_TIME_ZONE:}" # needed before SQL Server 2022
    checkpoint_cache: state
    checkpoint_key: kafka_exactly_once

cache_resources:
  - label: state
    kafka:
      brokers: ["${KAFKA_BROKERS}"] # host:port, with commas between several

output:
  cdc_kafka:
    brokers: ["${KAFKA_BROKERS}"]
    exactly_once: true
