# Appends what has changed since the last run to a file for each table and day,
# one line for each key, and exits. Run it from a scheduler, more often than the
# server's retention. It exits 0 only if everything captured so far was written.
input:
  mssql_cdc:
    connection_string: ${MSSQL_DSN}
    capture_instances: ["${CDC_TABLE:dbo.*}"]
    mode: net_with_merge
    stop_at: latest
    server_time_zone: "${MSSQL_TIME_ZONE:}" # needed before SQL Server 2022
    checkpoint_cache: state

cache_resources:
  - label: state
    file:
      directory: ${STATE_DIR:./state}

output:
  cdc_file:
    # A table's name may hold a slash, so it is escaped.
    path: '${EXPORT_DIR:./export}/${! (@database_schema + "." + @table).escape_url_query() }-${! now().ts_format("2006-01-02", "UTC") }.jsonl'
