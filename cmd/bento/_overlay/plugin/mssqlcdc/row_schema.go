package mssqlcdc

import "github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/format"

// commonSchema returns nil, since Bento has no common schema. table_info has the SQL types.
func commonSchema(*format.Table) any { return nil }
