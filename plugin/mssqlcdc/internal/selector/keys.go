package selector

import (
	"fmt"
	"strings"

	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/sqlserver"
)

// SetKeys parses key_columns. It must be called before the Selector is used.
func (s *Selector) SetKeys(given map[string][]string) (err error) {
	s.keys, err = parseEntries(given, parseKey)
	return err
}

func parseKey(table string, given []string) (columns []string, err error) {
	for _, column := range given {
		if strings.TrimSpace(column) == "" {
			return nil, fmt.Errorf("%q has a column without a name", table)
		}
		// A dot in a bare name is part of it, since nothing else can be meant.
		if parts := splitName(strings.ToValidUTF8(column, "\uFFFD")); len(parts) == 1 {
			column = parts[0]
		}
		columns = append(columns, column)
	}
	return columns, nil
}

// KeyOf returns a table's entry in key_columns.
func (s *Selector) KeyOf(instance sqlserver.Instance) (columns []string, declared bool) {
	return s.keys.valueOf(instance)
}
