package sqlserver

import (
	"fmt"
	"slices"
	"strings"
)

// writeTable enables a table unless it has an instance, and grants what the pipeline reads of it.
func (s Setup) writeTable(w *scriptWriter, t TableSetup) error {
	instance := t.Instances[0]
	key, err := s.instanceKey(t)
	if err != nil {
		return err
	}
	columns, exposed := s.neededColumns(t, key)
	if len(columns) == 0 && t.columns != nil {
		return fmt.Errorf("exclude_columns leaves no column of %s.%s; put the table in exclude instead", instance.Schema, instance.Table)
	}
	leavesOut := len(columns) < len(t.columns)
	ofTable := "SELECT 1 FROM cdc.change_tables WHERE source_object_id = OBJECT_ID(" + QuoteText(instance.QuotedTable()) + ")"

	if t.IsNew {
		enable := fmt.Sprintf("EXEC sys.sp_cdc_enable_table @source_schema = %s, @source_name = %s, @capture_instance = %s, @role_name = NULL",
			QuoteText(instance.Schema), QuoteText(instance.Table), QuoteText(instance.Name))
		if s.Read.Path == Net {
			enable += ", @supports_net_changes = 1"
		}
		if key != nil && !key.primary {
			enable += ", @index_name = " + QuoteText(key.name)
		}
		if leavesOut {
			enable += ", @captured_column_list = " + QuoteText(quoteNames(columns))
		}
		w.statement("IF NOT EXISTS (%s) %s;", ofTable, enable)
	} else if s.Read.Path == Net && !slices.ContainsFunc(t.Instances, func(i Instance) bool { return i.NetChanges }) {
		w.comment("%s has no net changes. After this script, the check command prints the T-SQL for an instance that has.", instance.Name)
	}
	if s.IsAdministrator {
		return nil
	}

	reader := Database{User: s.User}
	if len(exposed) > 0 {
		w.comment("Excluded, but granted, since the instance or row_filters needs them: %s", quoteNames(exposed))
	}
	object := instance.QuotedTable()
	if leavesOut {
		object += " (" + quoteNames(columns) + ")"
	}
	w.statement("%s", reader.Grant(object))
	for _, each := range t.Instances {
		if each.Role != "" {
			w.statement("ALTER ROLE %s ADD MEMBER %s;", QuoteName(each.Role), QuoteName(s.User))
		}
		if s.Read.Path == Auto || s.Read.Path == ChangeTable {
			// The name could belong to another table's instance, whose changes are not this login's to read.
			w.statement("IF EXISTS (%s AND capture_instance = %s) %s", ofTable, QuoteText(each.Name), reader.Grant(each.changeTable()))
		}
	}
	return nil
}

// instanceKey returns the index that a new instance is made with, or nil for none or if the server was not asked.
// Outside the net modes that is only the primary key, since the reader picks a key of its own.
func (s Setup) instanceKey(t TableSetup) (*index, error) {
	if !t.IsNew || t.columns == nil {
		return nil, nil
	}
	instance := t.Instances[0]
	declared, isDeclared := s.Read.Key(instance)
	for _, candidate := range t.indexes {
		var usable []string
		for _, column := range t.columns {
			isRecorded := !column.computed && !s.Read.Excludes(instance.Schema, instance.Table, column.name)
			if isRecorded && !column.nullable && slices.Contains(candidate.columns, column.id) {
				usable = append(usable, column.name)
			}
		}
		servesNet := candidate.unique && len(usable) == len(candidate.columns) && (!isDeclared || sameNames(usable, declared))
		if s.Read.Path == Net && servesNet || s.Read.Path != Net && candidate.primary {
			return &candidate, nil
		}
	}
	if s.Read.Path != Net {
		return nil, nil
	}
	return nil, fmt.Errorf("%s.%s: net changes need a primary key or a unique index whose columns are NOT NULL, not excluded, "+
		"and those of its entry in key_columns if it has one. Create one, exclude the table, or use mode: all", instance.Schema, instance.Table)
}

func sameNames(a, b []string) bool {
	return len(a) == len(b) && !slices.ContainsFunc(a, func(name string) bool { return !hasName(b, name) })
}

func hasName(names []string, name string) bool {
	return slices.ContainsFunc(names, func(other string) bool { return strings.EqualFold(other, name) })
}

// neededColumns returns the columns to capture and grant, and those among them that are excluded.
// The server hides an instance from a login that may not read each of its columns.
func (s Setup) neededColumns(t TableSetup, key *index) (needed, excluded []string) {
	instance := t.Instances[0]
	var filtered []string
	if condition, declared := s.Read.Filter(instance); declared {
		_, filtered, _ = parseFilter(condition) // the config's parser has accepted it
	}
	for _, column := range t.columns {
		inKey := key != nil && slices.Contains(key.columns, column.id)
		switch {
		case !s.Read.Excludes(instance.Schema, instance.Table, column.name):
			needed = append(needed, column.name)
		case inKey, slices.Contains(t.recorded, column.id), hasName(filtered, column.name):
			needed, excluded = append(needed, column.name), append(excluded, column.name)
		}
	}
	return needed, excluded
}
