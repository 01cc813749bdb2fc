package selector

import (
	"maps"
	"slices"

	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/checkpoint"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/sqlserver"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/stop"
)

// entries are those of a field that gives tables a value each, as key_columns does.
type entries[T any] []entry[T]

type entry[T any] struct {
	table pattern
	value T
}

func parseEntries[T any](given map[string]T, parse func(name string, value T) (T, error)) (parsed entries[T], err error) {
	for _, name := range slices.Sorted(maps.Keys(given)) {
		table, err := parsePattern(name)
		if err != nil {
			return nil, err
		}
		value, err := parse(name, given[name])
		if err != nil {
			return nil, err
		}
		parsed = append(parsed, entry[T]{table, value})
	}
	return parsed, nil
}

// matchesEither accepts the name of either of a table's instances, so that its entry stays when the reader moves to the newer.
func (p pattern) matchesEither(exactCase bool, instance sqlserver.Instance) bool {
	return p.matchesInstance(exactCase, instance.Name, instance.Schema, instance.Table) ||
		instance.Sibling != "" && p.matchesInstance(exactCase, instance.Sibling, instance.Schema, instance.Table)
}

func (all entries[T]) patterns() (patterns []pattern) {
	for _, entry := range all {
		patterns = append(patterns, entry.table)
	}
	return patterns
}

// closest returns the entries that spell the table's name exactly, else those that name it, else the patterns that match it.
func (all entries[T]) closest(instance sqlserver.Instance) (closest entries[T]) {
	for _, way := range []struct{ exactCase, wildcard bool }{{true, false}, {false, false}, {false, true}} {
		for _, entry := range all {
			if entry.table.hasWildcard() == way.wildcard && entry.table.matchesEither(way.exactCase, instance) {
				closest = append(closest, entry)
			}
		}
		if closest != nil {
			break
		}
	}
	return closest
}

func (all entries[T]) valueOf(instance sqlserver.Instance) (value T, declared bool) {
	closest := all.closest(instance)
	if closest == nil {
		return value, false
	}
	return closest[0].value, true
}

// require refuses entries that contradict each other, or match no table, present or absent. values says in a word what they hold.
func (all entries[T]) require(field, values string, equal func(a, b T) bool, sources []*sqlserver.Source, absent []checkpoint.Identity) error {
	var instances []sqlserver.Instance
	for _, source := range sources {
		instances = append(instances, source.Instance)
		closest := all.closest(source.Instance)
		for _, other := range closest {
			if !equal(other.value, closest[0].value) {
				return stop.Faultf("%s: %q and %q both match %s.%s, with different %s. Keep one, or give that table an entry of its own.",
					field, closest[0].table.text, other.table.text, source.Schema, source.Table, values)
			}
		}
	}
	for _, entry := range all {
		present := slices.ContainsFunc(instances, func(instance sqlserver.Instance) bool { return entry.table.matchesEither(false, instance) })
		awaited := slices.ContainsFunc(absent, func(table checkpoint.Identity) bool { return anyMatches([]pattern{entry.table}, table) })
		if !present && !awaited {
			return stop.Faultf("%s: %q matches none of the tables being read (%s). Correct it or take it out.",
				field, entry.table.text, NearNames(entry.table.text, instances))
		}
	}
	return nil
}
