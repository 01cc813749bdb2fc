# Writes a table's rows, and then every change, to Kafka in Debezium's format.
# The topic of dbo.Prodotti in the database shop is sqlserver.shop.dbo.Prodotti.
#
#   mkdir -p state
#   MSSQL_DSN='sqlserver://reader:password@db:1433?database=shop' KAFKA_BROKERS=kafka:9092 connect run kafka-debezium.yaml
input:
  mssql_cdc:
    connection_string: ${MSSQL_DSN}
    capture_instances: ["${CDC_TABLE:dbo.Prodotti}"]
    start_from: snapshot
    format: debezium
    debezium:
      topic_prefix: sqlserver
    stop_at: ${CDC_STOP_AT:never}
    server_time_zone: "${MSSQL_TIME_ZONE:}" # needed before SQL Server 2022
    checkpoint_cache: state
    checkpoint_key: kafka_debezium

cache_resources:
  - label: state
    file:
      directory: ${STATE_DIR:./state}

output:
  cdc_kafka:
    brokers: ["${KAFKA_BROKERS}"] # host:port, with commas between several
