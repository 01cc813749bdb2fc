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
    # Without this, one refusal would dead-letter its whole batch.
    - split: {}

output:
  reject_errored:
    fallback:
      - http_client:
          url: ${HTTP_URL}
          headers:
            Content-Type: application/json
          max_in_flight: 1
          retries: 2147483647
          retry_period: 100ms
          max_retry_backoff: 30s
          backoff_on: [429, 500, 502, 503, 504]
          drop_on: [400, 422] # not retried, and so passed on below
      - switch:
          cases:
            - check: '@fallback_error.re_match("response code \\((400|422)\\)")'
              output:
                file:
                  path: ${DEAD_LETTER_FILE:./refused.jsonl}
            # Anything else, such as a call cut off by a shutdown, is sent again.
            - output:
                reject: ${! @fallback_error }
