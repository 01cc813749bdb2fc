# Keeps a live replica in Postgres: first a snapshot, then every change.
# The checkpoint is in Postgres too, so the machine needs no disk.
#
#   MSSQL_DSN='sqlserver://reader:password@db:1433?database=shop' \
#   POSTGRES_DSN='postgres://writer:password@warehouse:5432/shop' connect run postgres.yaml
input:
  mssql_cdc:
    connection_string: ${MSSQL_DSN}
    capture_instances: ["${CDC_TABLE:dbo.Prodotti}"]
    start_from: snapshot
    on_gap: snapshot
    stop_at: ${CDC_STOP_AT:never}
    server_time_zone: "${MSSQL_TIME_ZONE:}" # needed before SQL Server 2022
    checkpoint_cache: state

cache_resources:
  - label: state
    postgres:
      dsn: ${POSTGRES_DSN}

output:
  cdc_postgres:
    dsn: ${POSTGRES_DSN}
