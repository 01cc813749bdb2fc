package selector

import (
	"fmt"
	"slices"

	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/sqlserver"
)

// NamedTables returns the tables of capture_instances, if the config alone tells which they are and that all their columns are read.
func (s *Selector) NamedTables() (tables []sqlserver.Instance, err error) {
	for _, p := range s.include {
		parts := splitName(p.text)
		if p.hasWildcard() || len(parts) != 2 {
			return nil, fmt.Errorf("%q in capture_instances is not a plain schema.table", p.text)
		}
		table := sqlserver.Instance{Schema: parts[0], Table: parts[1], TableID: int64(len(tables))}
		for _, column := range s.columns {
			if column.parts[0].matches(table.Schema, false) && column.parts[1].matches(table.Table, false) {
				return nil, fmt.Errorf("%q in exclude_columns does not tell which columns are left", column.text)
			}
		}
		if !slices.ContainsFunc(tables, func(other sqlserver.Instance) bool { return other.QuotedTable() == table.QuotedTable() }) {
			tables = append(tables, table)
		}
	}
	return tables, nil
}
