// Package selector matches the names in a config with the server's capture instances. It does no I/O.
package selector

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/checkpoint"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/sqlserver"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/stop"
)

// Selector picks the capture instances that the config names.
type Selector struct {
	include, exclude, columns []pattern
	keys                      entries[[]string]
	filters                   entries[string]
}

// New parses capture_instances, exclude and exclude_columns.
func New(include, exclude, excludeColumns []string) (*Selector, error) {
	if len(include) == 0 {
		return nil, errors.New("capture_instances: the list is empty; name a capture instance or a schema.table")
	}
	var s Selector
	var err error
	if s.include, err = parsePatterns(include); err != nil {
		return nil, fmt.Errorf("capture_instances: %w", err)
	}
	if s.exclude, err = parsePatterns(exclude); err != nil {
		return nil, fmt.Errorf("exclude: %w", err)
	}
	if s.columns, err = parsePatterns(excludeColumns); err != nil {
		return nil, fmt.Errorf("exclude_columns: %w", err)
	}
	for _, p := range s.columns {
		if len(p.parts) != 3 {
			return nil, fmt.Errorf("exclude_columns: %q is not schema.table.column; write * for any schema or table, and [brackets] around a name with a dot", p.text)
		}
	}
	return &s, nil
}

// Only returns a Selector for other tables, with the same settings for their columns.
func (s *Selector) Only(names []string) (_ *Selector, err error) {
	only := *s
	only.exclude = nil
	only.include, err = parsePatterns(names)
	return &only, err
}

// ExcludesColumn reports whether exclude_columns matches a column.
func (s *Selector) ExcludesColumn(schema, table, column string) bool {
	return slices.ContainsFunc(s.columns, func(p pattern) bool { return p.matchesParts(false, schema, table, column) })
}

// Selection is what a Selector found among the server's instances.
type Selection struct {
	// Tables holds each table's matched instances, the older first.
	Tables [][]sqlserver.Instance
	// Unmatched and UnmatchedExcludes are the entries that matched nothing.
	Unmatched, UnmatchedExcludes []string
}

// Pick finds the config's tables among all instances.
func (s *Selector) Pick(all []sqlserver.Instance) (found Selection, err error) {
	picked := make([]bool, len(all))
	mark := func(patterns []pattern, value bool) (unmatched []string, err error) {
		for _, p := range patterns {
			matches, err := p.find(all)
			if err != nil {
				return nil, err
			}
			if len(matches) == 0 {
				unmatched = append(unmatched, p.text)
			}
			for _, i := range matches {
				picked[i] = value
			}
		}
		return unmatched, nil
	}
	if found.Unmatched, err = mark(s.include, true); err != nil {
		return found, err
	}
	if found.UnmatchedExcludes, err = mark(s.exclude, false); err != nil {
		return found, err
	}

	var chosen []sqlserver.Instance
	for i, instance := range all {
		if picked[i] {
			chosen = append(chosen, instance)
		}
	}
	slices.SortFunc(chosen, func(a, b sqlserver.Instance) int {
		return cmp.Or(cmp.Compare(a.TableID, b.TableID), a.Created.Compare(b.Created), a.Start.Compare(b.Start), cmp.Compare(a.Name, b.Name))
	})
	for i, instance := range chosen {
		if i == 0 || chosen[i-1].TableID != instance.TableID {
			found.Tables = append(found.Tables, nil)
		}
		last := &found.Tables[len(found.Tables)-1]
		*last = append(*last, instance)
	}
	return found, nil
}

// find ignores letter case, unless a plain name would then mean two tables.
func (p pattern) find(all []sqlserver.Instance) ([]int, error) {
	search := func(exactCase bool) (matches []int, tables []string) {
		for i, instance := range all {
			if p.matchesInstance(exactCase, instance.Name, instance.Schema, instance.Table) {
				matches, tables = append(matches, i), append(tables, instance.QuotedTable())
			}
		}
		slices.Sort(tables)
		return matches, slices.Compact(tables)
	}
	matches, tables := search(false)
	if len(tables) <= 1 || p.hasWildcard() {
		return matches, nil
	}
	matches, exact := search(true)
	if len(exact) == 1 {
		return matches, nil
	}
	return nil, stop.Faultf("%q could mean %s. Write the table's name exactly as here.", p.text, strings.Join(tables, " or "))
}

// Wants reports whether the config asks for a table that the checkpoint knows.
func (s *Selector) Wants(table checkpoint.Identity) bool {
	return anyMatches(s.include, table) && !s.Excludes(table)
}

// Excludes reports whether the config takes a table out.
func (s *Selector) Excludes(table checkpoint.Identity) bool { return anyMatches(s.exclude, table) }

func anyMatches(patterns []pattern, table checkpoint.Identity) bool {
	return slices.ContainsFunc(patterns, func(p pattern) bool { return p.matchesInstance(false, table.Instance, table.Schema, table.Name) })
}

// SameInstances ignores where instances start, which every cleanup moves, but not whether they have a start yet.
func (a Selection) SameInstances(b Selection) bool {
	return slices.EqualFunc(slices.Concat(a.Tables...), slices.Concat(b.Tables...), func(x, y sqlserver.Instance) bool {
		return IdentityOf(x) == IdentityOf(y) && x.Start.IsZero() == y.Start.IsZero()
	})
}

// IdentityOf returns what the checkpoint stores about an instance.
func IdentityOf(instance sqlserver.Instance) checkpoint.Identity {
	return checkpoint.Identity{
		Schema:   instance.Schema,
		Name:     instance.Table,
		ObjectID: instance.TableID,
		Instance: instance.Name,
		Created:  instance.Created.Format("2006-01-02T15:04:05.000"),
	}
}

// Choose reports, for each table, whether one of the names that a command was given matches it. No names choose all.
func (a Selection) Choose(names []string) ([]bool, error) {
	patterns, err := parsePatterns(names)
	if err != nil {
		return nil, err
	}
	var all []sqlserver.Instance
	var tableOf []int
	for i, instances := range a.Tables {
		all, tableOf = append(all, instances...), append(tableOf, slices.Repeat([]int{i}, len(instances))...)
	}
	chosen := slices.Repeat([]bool{len(patterns) == 0}, len(a.Tables))
	for _, p := range patterns {
		matches, err := p.find(all)
		if err != nil {
			return nil, err
		}
		if len(matches) == 0 {
			return nil, stop.Faultf("--table %q matches none of this pipeline's tables. The status command lists them.", p.text)
		}
		for _, i := range matches {
			chosen[tableOf[i]] = true
		}
	}
	return chosen, nil
}
