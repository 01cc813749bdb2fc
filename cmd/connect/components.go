package main

import (
	// Benthos's standard components.
	_ "github.com/redpanda-data/benthos/v4/public/components/io"
	_ "github.com/redpanda-data/benthos/v4/public/components/pure"
	_ "github.com/redpanda-data/benthos/v4/public/components/pure/extended"

	// Our outputs, caches and metrics exporter.
	_ "github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/file"
	_ "github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/http"
	_ "github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/iceberg"
	_ "github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/kafka"
	_ "github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/postgres"
	_ "github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/prometheus"
	_ "github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/redis"
	_ "github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/s3"
)
