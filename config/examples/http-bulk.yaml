# Posts each batch as one JSON array. A request that fails is repeated until it
# succeeds, and nothing later is sent meanwhile.
input:
  mssql_cdc:
    connection_string: ${MSSQL_DSN}
    capture_instances: ["${CDC_TABLE:dbo.Prodotti}"]
    batch: { rows: 1000, bytes: 1MiB }
    stop_at: ${CDC_STOP_AT:never}
    server_time_zone: "${MSSQL_TIME_ZONE:}" # needed before SQL Server 2022
    checkpoint_cache: state

cache_resources:
  - label: state
    file:
      directory: ${STATE_DIR:./state}

output:
  cdc_http:
    url: ${HTTP_URL}
