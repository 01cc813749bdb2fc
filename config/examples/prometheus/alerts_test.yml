# promtool test rules alerts_test.yml
rule_files: [alerts.yml]
evaluation_interval: 1m

tests:
  - name: a reader with its standby raises nothing
    interval: 1m
    input_series:
      - { series: 'up{job="connect", instance="a"}', values: 1x30 }
      - { series: 'mssql_cdc_checkpoint_info{instance="a", checkpoint="x"}', values: 1x30 }
      - { series: 'mssql_cdc_reading{instance="a"}', values: 1x30 }
      - { series: 'mssql_cdc_standby{instance="a"}', values: 0x30 }
      - { series: 'mssql_cdc_blocked{instance="a"}', values: 0x30 }
      - { series: 'mssql_cdc_gaps_total{instance="a"}', values: 0x30 }
      - { series: 'mssql_cdc_lag_seconds{instance="a"}', values: 1x30 }
      - { series: 'mssql_cdc_capture_age_seconds{instance="a"}', values: 300x30 }
      - { series: 'mssql_cdc_checkpoint_age_seconds{instance="a"}', values: 60x30 }
      - { series: 'mssql_cdc_time_to_expiry_seconds{instance="a"}', values: 259000x30 }
      - { series: 'mssql_cdc_checkpoint_info{instance="b", checkpoint="x"}', values: 1x30 }
      - { series: 'mssql_cdc_reading{instance="b"}', values: 0x30 }
      - { series: 'mssql_cdc_standby{instance="b"}', values: 1x30 }
      # It was blocked when it lost the lock, which says nothing of its successor.
      - { series: 'mssql_cdc_blocked{instance="b"}', values: 1x30 }
    promql_expr_test:
      - { expr: 'count_over_time(ALERTS[30m])', eval_time: 30m, exp_samples: [] }

  - name: a standby whose reader has vanished, while another checkpoint is read
    interval: 1m
    input_series:
      - { series: 'mssql_cdc_checkpoint_info{instance="a", checkpoint="x"}', values: 1x4 stale }
      - { series: 'mssql_cdc_reading{instance="a"}', values: 1x4 stale }
      - { series: 'mssql_cdc_checkpoint_info{instance="b", checkpoint="x"}', values: 1x30 }
      - { series: 'mssql_cdc_reading{instance="b"}', values: 0x30 }
      - { series: 'mssql_cdc_standby{instance="b"}', values: 1x30 }
      - { series: 'mssql_cdc_checkpoint_info{instance="c", checkpoint="y"}', values: 1x30 }
      - { series: 'mssql_cdc_reading{instance="c"}', values: 1x30 }
    promql_expr_test:
      - { expr: &firing 'count by (alertname, instance) (ALERTS{alertstate="firing"})', eval_time: 8m, exp_samples: [] }
      - expr: *firing
        eval_time: 11m
        exp_samples: [{ labels: '{alertname="CdcOnlyStandby", instance="b"}', value: 1 }]

  - name: an output that stays blocked, and one that recovers
    interval: 1m
    input_series:
      - { series: 'mssql_cdc_blocked{instance="a"}', values: 0 1x10 0x5 }
      - { series: 'mssql_cdc_standby{instance="a"}', values: 0x16 }
      - { series: 'mssql_cdc_blocked{instance="b"}', values: 0 0 0 1 1 0x11 }
    promql_expr_test:
      - expr: *firing
        eval_time: 4m
        exp_samples: [{ labels: '{alertname="CdcOutputBlocked", instance="a"}', value: 1 }]
      - { expr: *firing, eval_time: 13m, exp_samples: [] }

  - name: each other fault raises its own alert
    interval: 1m
    input_series:
      - { series: 'up{job="connect", instance="down"}', values: 0x15 }
      - { series: 'mssql_cdc_reading{instance="stopped"}', values: 0x15 }
      - { series: 'mssql_cdc_gaps_total{instance="gap"}', values: 0x5 1x10 }
      - { series: 'cdc_postgres_rejected_rows_total{instance="refused"}', values: _x5 2x10 }
      - { series: 'mssql_cdc_reading{instance="late"}', values: 1x15 }
      - { series: 'mssql_cdc_time_to_expiry_seconds{instance="late"}', values: 3600x15 }
      - { series: 'mssql_cdc_lag_seconds{instance="late"}', values: 250000x15 }
      - { series: 'mssql_cdc_reading{instance="stalled"}', values: 1x15 }
      - { series: 'mssql_cdc_capture_age_seconds{instance="stalled"}', values: 700x15 }
      - { series: 'mssql_cdc_reading{instance="unsaved"}', values: 1x15 }
      - { series: 'mssql_cdc_checkpoint_age_seconds{instance="unsaved"}', values: 400x15 }
    promql_expr_test:
      - expr: *firing
        eval_time: 15m
        exp_samples:
          - { labels: '{alertname="CdcProcessDown", instance="down"}', value: 1 }
          - { labels: '{alertname="CdcNotReading", instance="stopped"}', value: 1 }
          - { labels: '{alertname="CdcGap", instance="gap"}', value: 1 }
          - { labels: '{alertname="CdcRowsSetAside", instance="refused"}', value: 1 }
          - { labels: '{alertname="CdcNearingExpiry", instance="late"}', value: 1 }
          - { labels: '{alertname="CdcLagging", instance="late"}', value: 1 }
          - { labels: '{alertname="CdcCaptureStalled", instance="stalled"}', value: 1 }
          - { labels: '{alertname="CdcCheckpointNotStored", instance="unsaved"}', value: 1 }
