package selector

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/xrash/smetrics"

	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/checkpoint"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/sqlserver"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/stop"
)

// RequireColumns refuses an exclude_columns entry that has no effect, since a typo there leaks data.
// An entry is excused if it is only about tables that are absent for now, whose columns are unknown. It checks key_columns and row_filters likewise.
func (s *Selector) RequireColumns(sources []*sqlserver.Source, absent []checkpoint.Identity) error {
	for _, p := range s.columns {
		namesTable := func(schema, table string) bool {
			return p.parts[0].matches(schema, false) && p.parts[1].matches(table, false)
		}
		namesColumn := func(column string) bool { return p.parts[2].matches(column, false) }

		aboutRead, effective := false, false
		for _, source := range sources {
			if namesTable(source.Schema, source.Table) {
				aboutRead = true
				effective = effective || slices.ContainsFunc(source.Excluded, namesColumn)
			}
		}
		aboutAbsent := slices.ContainsFunc(absent, func(table checkpoint.Identity) bool { return namesTable(table.Schema, table.Name) })
		excused := aboutAbsent && !aboutRead
		if !effective && !excused {
			return stop.Faultf("exclude_columns: %q matches no column of the tables being read. Correct it or take it out.", p.text)
		}
	}
	return cmp.Or(
		s.keys.require("key_columns", "columns", slices.Equal, sources, absent),
		s.filters.require("row_filters", "conditions", func(a, b string) bool { return a == b }, sources, absent))
}

// Withholds reports whether the config keeps any column or row from being read.
func (s *Selector) Withholds() bool { return len(s.columns) > 0 || len(s.filters) > 0 }

// ExplainUnmatched gives the error for an entry of capture_instances that matches nothing.
func ExplainUnmatched(entry string, all []sqlserver.Instance, db sqlserver.Database) error {
	return stop.Faultf("capture_instances: %q matches no capture instance that %s may read in the database %q (%s). "+
		"If the name is right, enable the table with sys.sp_cdc_enable_table, or add the user to the instance's gating role and run: %s",
		entry, db.User, db.Name, NearNames(entry, all), db.Grant(guessTable(entry)))
}

// NearNames lists the instances that an entry may have meant.
func NearNames(entry string, all []sqlserver.Instance) string {
	if len(all) == 0 {
		return "it may read none"
	}
	distance := map[string]int{}
	for _, instance := range all {
		distance[instance.Name] = len(entry) + len(instance.Name)
		for _, name := range []string{instance.Name, instance.Table, instance.Schema + "." + instance.Table} {
			distance[instance.Name] = min(distance[instance.Name], smetrics.WagnerFischer(strings.ToLower(entry), strings.ToLower(name), 1, 1, 1))
		}
	}
	nearest := slices.SortedStableFunc(slices.Values(all), func(a, b sqlserver.Instance) int { return distance[a.Name] - distance[b.Name] })
	var names []string
	for _, instance := range nearest[:min(3, len(nearest))] {
		names = append(names, fmt.Sprintf("%s for %s.%s", instance.Name, instance.Schema, instance.Table))
	}
	return "nearest: " + strings.Join(names, ", ")
}

// guessTable names the table behind an entry. The server hides a table that the
// login may not read, but an instance is called schema_table by default.
func guessTable(entry string) string {
	parts := splitName(entry)
	if len(parts) == 1 {
		parts = strings.SplitN(parts[0], "_", 2)
	}
	if len(parts) != 2 || strings.Contains(entry, "*") {
		return "<schema>.<table>"
	}
	return sqlserver.Instance{Schema: parts[0], Table: parts[1]}.QuotedTable()
}
