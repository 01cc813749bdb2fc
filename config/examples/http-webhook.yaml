# Calls a webhook once for each change of a price, in order. While the endpoint
# is down or answers 5xx, the call is repeated for ever. A change that it refuses
# as invalid goes to a dead-letter file, alone.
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

pipeline:
  processors:
    - mapping: |
        root = if this.op == "update" && this.changed.contains("Prezzo") {
          {"product": this.key.ID, "from": this.before.Prezzo, "to": this.after.Prezzo, "at": this.commit_time}
        } else {
          deleted()
        }

output:
  cdc_http:
    url: ${HTTP_URL}
    per: message
    dead_letter_file: ${DEAD_LETTER_FILE:./refused.jsonl}
