# Keeps an Iceberg table equal to a table of the source. Credentials and region for S3, and for Glue, come from the usual AWS settings.
#
#   mkdir -p state
#   export MSSQL_DSN='sqlserver://reader:password@db:1433?database=shop'
#   ICEBERG_CATALOG=https://glue.eu-west-1.amazonaws.com/iceberg ICEBERG_WAREHOUSE=123456789012 ICEBERG_LOCATION=s3://lake/cdc connect run iceberg.yaml
input:
  mssql_cdc:
    connection_string: ${MSSQL_DSN}
    capture_instances: ["${CDC_TABLE:dbo.Prodotti}"]
    start_from: snapshot
    on_gap: snapshot
    stop_at: ${CDC_STOP_AT:never}
    server_time_zone: "${MSSQL_TIME_ZONE:}" # needed before SQL Server 2022
    checkpoint_cache: state
    checkpoint_key: iceberg

cache_resources:
  - label: state
    file:
      directory: ${STATE_DIR:./state}

output:
  cdc_iceberg:
    catalog:
      uri: ${ICEBERG_CATALOG}
      warehouse: "${ICEBERG_WAREHOUSE:}"
      token: "${ICEBERG_TOKEN:}" # for catalogs other than AWS's
    location: "${ICEBERG_LOCATION:}" # if the catalog does not choose
    endpoint: "${S3_ENDPOINT:}" # for stores other than AWS
