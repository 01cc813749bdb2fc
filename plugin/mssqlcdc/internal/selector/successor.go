package selector

import (
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/sqlserver"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/stop"
)

// RequireSuccessor fails unless the config would mean the same for the instance that manage_instances puts in the place of this one.
func (s *Selector) RequireSuccessor(instance sqlserver.Instance) error {
	next := instance.Successor()
	if s.Excludes(IdentityOf(next)) {
		return stop.Faultf("manage_instances: exclude matches %s, which would be the next capture instance of %s.%s. Make that entry narrower.",
			next.Name, next.Schema, next.Table)
	}
	for _, field := range []struct {
		name     string
		patterns []pattern
	}{{"capture_instances", s.include}, {"key_columns", s.keys.patterns()}, {"row_filters", s.filters.patterns()}} {
		for _, p := range field.patterns {
			if p.matchesEither(false, instance) && !p.matchesEither(false, next) {
				return stop.Faultf("manage_instances: %q in %s names a capture instance, and would not match the next one, %s. Name the table instead: %s",
					p.text, field.name, next.Name, instance.QuotedTable())
			}
		}
	}
	return nil
}
