# Prints every change of one table as a line of JSON.
#
#   mkdir -p state
#   MSSQL_DSN='sqlserver://reader:password@db:1433?database=shop' connect run stdout.yaml
input:
  mssql_cdc:
    connection_string: ${MSSQL_DSN}
    capture_instances: ["${CDC_TABLE:dbo.Prodotti}"]
    mode: all_with_old
    stop_at: ${CDC_STOP_AT:never}
    server_time_zone: "${MSSQL_TIME_ZONE:}" # needed before SQL Server 2022
    checkpoint_cache: state

cache_resources:
  - label: state
    file:
      directory: ${STATE_DIR:./state}

output:
  stdout: {}
