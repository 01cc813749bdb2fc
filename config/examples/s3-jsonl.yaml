# Writes a table's rows, and then every change, to S3 as gzipped JSON lines. docs/s3.md has
# a view of the current rows. Credentials and region come from the usual AWS settings.
#
#   mkdir -p state
#   MSSQL_DSN='sqlserver://reader:password@db:1433?database=shop' S3_BUCKET=lake connect run s3-jsonl.yaml
input:
  mssql_cdc:
    connection_string: ${MSSQL_DSN}
    capture_instances: ["${CDC_TABLE:dbo.Prodotti}"]
    start_from: snapshot
    stop_at: ${CDC_STOP_AT:never}
    server_time_zone: "${MSSQL_TIME_ZONE:}" # needed before SQL Server 2022
    checkpoint_cache: state
    checkpoint_key: s3_jsonl

cache_resources:
  - label: state
    file:
      directory: ${STATE_DIR:./state}

output:
  cdc_s3:
    bucket: ${S3_BUCKET}
    prefix: cdc
    format: jsonl
    endpoint: "${S3_ENDPOINT:}" # for stores other than AWS
