package resume

import (
	"fmt"
	"slices"
	"strings"

	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/checkpoint"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/selector"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/sqlserver"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/window"
)

// match returns, for each selected table, the index of its entry in the checkpoint, or -1.
func match(entries []checkpoint.Table, tables [][]sqlserver.Instance, caseSensitive bool) []int {
	// Each rule gives the name under which an entry and an instance are the same. An entry follows
	// its table through a rename. Only then may a new table take over an old one's name.
	rules := []func(checkpoint.Identity) checkpoint.Identity{
		func(i checkpoint.Identity) checkpoint.Identity {
			return checkpoint.Identity{ObjectID: i.ObjectID, Instance: i.Instance}
		},
		func(i checkpoint.Identity) checkpoint.Identity {
			return checkpoint.Identity{ObjectID: i.ObjectID, Schema: i.Schema, Name: i.Name}
		},
		func(i checkpoint.Identity) checkpoint.Identity { return checkpoint.Identity{Instance: i.Instance} },
		func(i checkpoint.Identity) checkpoint.Identity {
			return checkpoint.Identity{Schema: i.Schema, Name: i.Name}
		},
	}
	if !caseSensitive {
		// To the server, a table that is dropped as t and made again as T has the same name.
		rules = append(rules, func(i checkpoint.Identity) checkpoint.Identity {
			return checkpoint.Identity{Schema: strings.ToLower(i.Schema), Name: strings.ToLower(i.Name)}
		})
	}

	found := slices.Repeat([]int{-1}, len(tables))
	claimed := make([]bool, len(entries))
	for _, nameOf := range rules {
		if !slices.Contains(claimed, false) {
			break
		}
		free := map[checkpoint.Identity]int{}
		for i, entry := range slices.Backward(entries) {
			if !claimed[i] {
				free[nameOf(entry.Identity)] = i
			}
		}
		for table, instances := range tables {
			for _, instance := range instances {
				entry, listed := free[nameOf(selector.IdentityOf(instance))]
				if listed && !claimed[entry] && found[table] < 0 {
					found[table], claimed[entry] = entry, true
				}
			}
		}
	}
	return found
}

func sameTableName(a, b checkpoint.Identity) bool { return a.Schema == b.Schema && a.Name == b.Name }

func lineageOf(stored, found checkpoint.Identity) window.Lineage {
	switch {
	case stored.ObjectID != found.ObjectID, stored.Instance == found.Instance && stored.Created != found.Created:
		return window.Namesake
	case stored.Instance != found.Instance:
		return window.Successor
	}
	return window.SameInstance
}

// explainMissing says what has become of a table that the checkpoint has and the selection lacks.
// It returns "" if the config no longer asks for that table.
func explainMissing(entry checkpoint.Identity, facts *Facts, config *selector.Selector) string {
	if !config.Wants(entry) {
		return ""
	}
	listed := slices.IndexFunc(facts.All, func(instance sqlserver.Instance) bool { return instance.Name == entry.Instance })
	if listed < 0 {
		db := facts.Database
		return fmt.Sprintf("%s: the capture instance of %s.%s was dropped, or %s may no longer read it; the server does not say which. "+
			"If the table is gone for good, add it to exclude. Otherwise enable CDC on it again, or add the user to its gating role and run: %s",
			entry.Instance, entry.Schema, entry.Name, db.User, db.Grant(sqlserver.Instance{Schema: entry.Schema, Table: entry.Name}.QuotedTable()))
	}
	now := selector.IdentityOf(facts.All[listed])
	if sameTableName(now, entry) || config.Excludes(now) {
		return ""
	}
	return fmt.Sprintf("%s: %s.%s was renamed to %s.%s, which capture_instances does not match. Add the new name there, or to exclude.",
		entry.Instance, entry.Schema, entry.Name, now.Schema, now.Name)
}
