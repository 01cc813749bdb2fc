# Reads three tables once, and sends each its own way: products to a Postgres
# replica, orders to S3 and customers to an HTTP endpoint. They share one
# checkpoint, so an output that is down holds up the other two.
input:
  mssql_cdc:
    connection_string: ${MSSQL_DSN}
    capture_instances: [dbo.Prodotti, dbo.Ordini, dbo.Clienti]
    start_from: snapshot
    on_gap: snapshot
    stop_at: ${CDC_STOP_AT:never}
    server_time_zone: "${MSSQL_TIME_ZONE:}" # needed before SQL Server 2022
    checkpoint_cache: state

cache_resources:
  - label: state
    file:
      directory: ${STATE_DIR:./state}

output:
  switch:
    strict_mode: true # a message that matches no case is rejected, not dropped
    cases:
      - check: '@table == "Prodotti"'
        output:
          cdc_postgres:
            dsn: ${POSTGRES_DSN}
      - check: '@table == "Ordini"'
        output:
          cdc_s3:
            bucket: ${S3_BUCKET}
            endpoint: "${S3_ENDPOINT:}"
            format: jsonl
      - check: '@table == "Clienti"'
        output:
          cdc_http:
            url: ${HTTP_URL}
