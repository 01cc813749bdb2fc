# Prints the changes between two times again, and exits. Both ends are inclusive.
#
#   REPLAY_FROM=2027-01-01T14:00:00+01:00 REPLAY_TO=2027-01-01T15:00:00+01:00 connect run replay.yaml
input:
  mssql_cdc:
    connection_string: ${MSSQL_DSN}
    capture_instances: ["${CDC_TABLE:dbo.Prodotti}"]
    mode: all_with_old
    start_from: ${REPLAY_FROM}
    stop_at: ${REPLAY_TO}
    server_time_zone: "${MSSQL_TIME_ZONE:}" # needed before SQL Server 2022
    checkpoint_cache: forgotten

# start_from applies to a new checkpoint only, so a replay keeps none.
cache_resources:
  - label: forgotten
    memory: {}

output:
  stdout: {}
