package sqlserver

import (
	"fmt"
	"strings"

	mssql "github.com/microsoft/go-mssqldb"

	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/change"
)

// The longest values that are not (max).
const (
	maxShortBytes = 8000
	maxShortRunes = 4000
)

// wireType returns the type of column i of a result set.
func wireType(rows *mssql.Rows, i int) change.Type {
	t := change.Type{Base: strings.ToLower(rows.ColumnTypeDatabaseTypeName(i))}
	switch t.Base {
	case "char", "varchar", "nchar", "nvarchar", "binary", "varbinary":
		length, _ := rows.ColumnTypeLength(i)
		if t.Length = int(length); length > maxShortBytes {
			t.Length = change.Max
		}
	case "decimal":
		precision, scale, _ := rows.ColumnTypePrecisionScale(i)
		t.Precision, t.Scale = int(precision), int(scale)
	case "time", "datetime2", "datetimeoffset":
		_, scale, _ := rows.ColumnTypePrecisionScale(i)
		t.Scale = int(scale)
	}
	return t
}

// expressions returns what to select for the column.
func (c Column) expressions() []string {
	name := "c." + QuoteName(c.Name)
	if c.Length == change.Max {
		return c.shortAndLong(name)
	}
	switch c.Base {
	case "char", "varchar", "text":
		// The server knows every code page; the driver guesses at some and lacks UTF-8.
		if c.Length > 0 && c.Length <= maxShortRunes {
			return []string{fmt.Sprintf("CAST(%s AS nvarchar(%d))", name, c.Length)}
		}
		return []string{"CAST(" + name + " AS nvarchar(max))"}
	case "hierarchyid":
		return []string{name + ".ToString()"}
	case "geography", "geometry":
		return []string{fmt.Sprintf("N'SRID=' + CAST(%[1]s.STSrid AS nvarchar(12)) + N';' + %[1]s.AsTextZM()", name)}
	case "sql_variant":
		// The driver hands over decimals, GUIDs and binaries alike as bytes.
		return []string{
			name,
			"CAST(SQL_VARIANT_PROPERTY(" + name + ", 'BaseType') AS nvarchar(128))",
			"CAST(SQL_VARIANT_PROPERTY(" + name + ", 'Scale') AS int)",
		}
	}
	return []string{name}
}
