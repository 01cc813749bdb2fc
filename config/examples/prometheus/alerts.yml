# Alert rules for pipelines that read SQL Server CDC. They expect the scrape job to be called connect.
groups:
  - name: SQL Server CDC
    rules:
      - alert: CdcProcessDown
        expr: up{job="connect"} == 0
        for: 2m
        labels: { severity: page }
        annotations:
          summary: The pipeline is not running. Its last log line says why; exit code 3 means that changes may be lost.

      - alert: CdcNotReading
        expr: mssql_cdc_reading == 0 unless mssql_cdc_standby == 1
        for: 5m
        labels: { severity: page }
        annotations:
          summary: The input has stopped or cannot reach the server. See its log, or run connect mssql-cdc check.

      # The reader is frozen or cut off from Prometheus, or the server still counts its dead connection.
      - alert: CdcOnlyStandby
        expr: |
          (mssql_cdc_checkpoint_info == 1 and ignoring (checkpoint) mssql_cdc_standby == 1)
          unless on (checkpoint)
          (mssql_cdc_checkpoint_info == 1 and ignoring (checkpoint) mssql_cdc_reading == 1)
        for: 5m
        labels: { severity: page }
        annotations:
          summary: Only a standby is left, and it cannot take over. End the process or the server session that holds the lock.

      - alert: CdcOutputBlocked
        expr: mssql_cdc_blocked == 1 unless mssql_cdc_standby == 1
        for: 2m
        labels: { severity: page }
        annotations:
          summary: The output takes no changes. connect mssql-cdc status gives the table, the position and the remedy.

      - alert: CdcNearingExpiry
        expr: mssql_cdc_time_to_expiry_seconds < 24 * 3600 and mssql_cdc_reading == 1
        for: 10m
        labels: { severity: page }
        annotations:
          summary: Cleanup can remove undelivered changes within a day. Unblock the output, or raise the retention.

      - alert: CdcGap
        expr: increase(mssql_cdc_gaps_total[1h]) > 0 or (mssql_cdc_gaps_total > 0 unless mssql_cdc_gaps_total offset 1h)
        labels: { severity: page }
        annotations:
          summary: The input went on past lost changes. Its log names the table and the range.

      - alert: CdcRowsSetAside
        expr: increase(cdc_postgres_rejected_rows_total[1h]) > 0 or (cdc_postgres_rejected_rows_total > 0 unless cdc_postgres_rejected_rows_total offset 1h)
        labels: { severity: ticket }
        annotations:
          summary: Postgres has refused rows, so the replica differs from the source. They are in _cdc_rejected.

      - alert: CdcCaptureStalled
        expr: mssql_cdc_capture_age_seconds > 600 and mssql_cdc_reading == 1
        for: 5m
        labels: { severity: page }
        annotations:
          summary: The server's capture job has stalled, and its transaction log is growing. Check SQL Server Agent.

      - alert: CdcLagging
        expr: mssql_cdc_lag_seconds > 900 and mssql_cdc_reading == 1
        for: 10m
        labels: { severity: ticket }
        annotations:
          summary: Changes have waited over 15 minutes. Run connect mssql-cdc status.

      - alert: CdcCheckpointNotStored
        expr: mssql_cdc_checkpoint_age_seconds > 300 and mssql_cdc_reading == 1
        for: 5m
        labels: { severity: ticket }
        annotations:
          summary: The checkpoint cannot be written, so a restart would repeat changes. Check the cache.
