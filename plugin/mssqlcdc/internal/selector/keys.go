package selector

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/checkpoint"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/sqlserver"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/stop"
)

// keyEntry is one entry of key_columns.
type keyEntry struct {
	table   pattern
	columns []string
}

// SetKeys parses key_columns. It must be called before the Selector is used.
func (s *Selector) SetKeys(entries map[string][]string) error {
	for _, name := range slices.Sorted(maps.Keys(entries)) {
		table, err := parsePattern(name)
		if err != nil {
			return err
		}
		entry := keyEntry{table: table}
		for _, column := range entries[name] {
			if strings.TrimSpace(column) == "" {
				return fmt.Errorf("%q has a column without a name", name)
			}
			// A dot in a bare name is part of it, since nothing else can be meant.
			if parts := splitName(strings.ToValidUTF8(column, "\uFFFD")); len(parts) == 1 {
				column = parts[0]
			}
			entry.columns = append(entry.columns, column)
		}
		s.keys = append(s.keys, entry)
	}
	return nil
}

// matches accepts the name of either of a table's instances, so that its key stays when the reader moves to the newer.
func (e keyEntry) matches(exactCase bool, instance sqlserver.Instance) bool {
	return e.table.matchesInstance(exactCase, instance.Name, instance.Schema, instance.Table) ||
		instance.Sibling != "" && e.table.matchesInstance(exactCase, instance.Sibling, instance.Schema, instance.Table)
}

// closestKeys returns the entries that spell the table's name exactly, else those that name it, else the patterns that match it.
func (s *Selector) closestKeys(instance sqlserver.Instance) (closest []keyEntry) {
	for _, way := range []struct{ exactCase, wildcard bool }{{true, false}, {false, false}, {false, true}} {
		for _, entry := range s.keys {
			if entry.table.hasWildcard() == way.wildcard && entry.matches(way.exactCase, instance) {
				closest = append(closest, entry)
			}
		}
		if closest != nil {
			break
		}
	}
	return closest
}

// KeyOf returns a table's entry in key_columns.
func (s *Selector) KeyOf(instance sqlserver.Instance) (columns []string, declared bool) {
	closest := s.closestKeys(instance)
	if closest == nil {
		return nil, false
	}
	return closest[0].columns, true
}

// requireKeys refuses entries of key_columns that contradict each other, or match no table, present or absent.
func (s *Selector) requireKeys(sources []*sqlserver.Source, absent []checkpoint.Identity) error {
	var instances []sqlserver.Instance
	for _, source := range sources {
		instances = append(instances, source.Instance)
		closest := s.closestKeys(source.Instance)
		for _, other := range closest {
			if !slices.Equal(other.columns, closest[0].columns) {
				return stop.Faultf("key_columns: %q and %q both match %s.%s, with different columns. Keep one, or give that table an entry of its own.",
					closest[0].table.text, other.table.text, source.Schema, source.Table)
			}
		}
	}
	for _, entry := range s.keys {
		present := slices.ContainsFunc(instances, func(instance sqlserver.Instance) bool { return entry.matches(false, instance) })
		awaited := slices.ContainsFunc(absent, func(table checkpoint.Identity) bool { return anyMatches([]pattern{entry.table}, table) })
		if !present && !awaited {
			return stop.Faultf("key_columns: %q matches none of the tables being read (%s). Correct it or take it out.",
				entry.table.text, NearNames(entry.table.text, instances))
		}
	}
	return nil
}
