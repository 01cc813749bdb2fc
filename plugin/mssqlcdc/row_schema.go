package mssqlcdc

// Bento has no package schema, so `make bento` replaces this file. No other file may import that package.

import (
	"github.com/redpanda-data/benthos/v4/public/schema"

	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/format"
)

// commonTypes has only those types of the common schema that the JSON holds as they are. A decimal stays a
// string: as DECIMAL it would change the layout of the files and topics that users build from this metadata.
var commonTypes = map[format.Shape]schema.CommonType{
	format.Boolean: schema.Boolean,
	format.Int32:   schema.Int32,
	format.Int64:   schema.Int64,
	format.Float32: schema.Float32,
	format.Float64: schema.Float64,
	format.String:  schema.String,
	format.Instant: schema.Timestamp,
	format.Scalar:  schema.Union,
}

// commonSchema describes a row as the table's format writes it. table_info has the SQL types.
func commonSchema(table *format.Table) any {
	row := schema.Common{Name: table.Info.Name, Type: schema.Object}
	for i, column := range table.Fields() {
		field := schema.Common{Name: column.Name, Type: commonTypes[column.Shape], Optional: column.Optional}
		switch {
		case column.Shape == format.Scalar:
			field.Children = []schema.Common{{Type: schema.String}, {Type: schema.Boolean}, {Type: schema.Int64}, {Type: schema.Float64}}
		case column.Shape == format.Instant && table.Info.Columns[i].FractionDigits() > 3:
			// No unit means milliseconds. Nanoseconds would keep a seventh digit, but end in 2262, and 9999-12-31 is a common value.
			field.Logical = &schema.LogicalParams{Timestamp: &schema.TimestampParams{Unit: schema.TimeUnitMicros, AdjustToUTC: true}}
		}
		row.Children = append(row.Children, field)
	}
	return row.ToAny()
}
