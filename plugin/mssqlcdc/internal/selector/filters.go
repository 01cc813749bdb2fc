package selector

import (
	"fmt"

	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/sqlserver"
)

// SetFilters parses row_filters. It must be called before the Selector is used.
func (s *Selector) SetFilters(given map[string]string) (err error) {
	s.filters, err = parseEntries(given, func(table, condition string) (string, error) {
		if err := sqlserver.CheckFilter(condition); err != nil {
			return "", fmt.Errorf("%q: %w", table, err)
		}
		return condition, nil
	})
	return err
}

// FilterOf returns a table's entry in row_filters.
func (s *Selector) FilterOf(instance sqlserver.Instance) (condition string, declared bool) {
	return s.filters.valueOf(instance)
}
