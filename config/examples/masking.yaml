# Replaces personal data with a keyed hash, wherever it appears: in new rows, old
# rows, deletes and keys. Set MASK_KEY to a secret.
#
# To drop a column instead, use exclude_columns: it is then never read at all.
input:
  mssql_cdc:
    connection_string: ${MSSQL_DSN}
    capture_instances: ["${CDC_TABLE:dbo.Clienti}"]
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
        map mask {
          root = this.map_each(column -> if column.value != null && ["email", "telefono"].contains(column.key.lowercase()) {
            column.value.string().hash("hmac_sha256", env("MASK_KEY").not_empty()).encode("hex")
          } else {
            column.value
          })
        }
        root = this.map_each(field -> if ["key", "before", "after"].contains(field.key) {
          field.value.apply("mask")
        } else {
          field.value
        })

output:
  # When a mapping fails, Benthos passes the original message on. The cdc_ outputs
  # hold it and all behind it; any other would write it, unmasked.
  cdc_file:
    path: ${OUTPUT_FILE:./masked.jsonl}
