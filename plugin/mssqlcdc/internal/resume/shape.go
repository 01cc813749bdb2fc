package resume

import (
	"cmp"
	"fmt"
	"math"
	"slices"
	"strings"

	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/change"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/checkpoint"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/selector"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/sqlserver"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/stop"
)

// difference is a change to a table that leaves its copy wrong or incomplete, although no row was updated.
type difference struct {
	// what is "" for a table that has not been read before.
	what string
	// harmless tells that without a reload the copy only lacks something new.
	harmless bool
}

// differences compares a table with what its messages have been like.
func differences(t *Table) (found []difference) {
	was := &t.Was
	if len(was.Columns) == 0 {
		return []difference{{}}
	}
	if !sameTableName(was.Identity, selector.IdentityOf(t.Instance)) {
		found = append(found, difference{what: fmt.Sprintf("the table was called %s.%s", was.Schema, was.Name)})
	}

	if what := filterDifference(was.Filter, t.Source.Filter); what != "" {
		found = append(found, difference{what: what})
	}

	known := map[int64]checkpoint.ColumnType{}
	for _, column := range was.Columns {
		known[column.ID] = column.Type
	}
	for _, column := range t.Source.Columns {
		old, had := known[column.ID]
		switch {
		case !had:
			// Old rows have values in it that no change carries.
			found = append(found, difference{what: "messages gain the column " + column.Name, harmless: true})
		case was.KnowsShape() && !column.Dropped && mayAlterValues(old, typeOf(column)):
			found = append(found, difference{what: fmt.Sprintf("the column %s has changed from %s to %s, which can alter stored values without a change being captured",
				column.Name, describeType(old), describeType(typeOf(column)))})
		}
	}

	oldKey := was.Key
	if !was.KnowsShape() {
		oldKey = instanceKey(t.Source) // all that format 1 took for a key
	}
	if key := keyOf(t.Source); !slices.Equal(oldKey, key) {
		found = append(found, difference{what: fmt.Sprintf("the key has changed from (%s) to (%s)", strings.Join(oldKey, ", "), strings.Join(key, ", "))})
	}
	return found
}

func (t *Table) noteDifference(d difference, reloads bool) {
	switch {
	case d.what == "":
	case reloads:
		t.Notes = append(t.Notes, Note{Subject: t.Name(), Detail: d.what + ". The table is reloaded."})
	case !d.harmless:
		t.Notes = append(t.Notes, Note{Warning: true, Subject: t.Name(), Detail: d.what +
			". To bring a copy up to date, reload the table: connect mssql-cdc reload --table <table> <pipeline file>"})
	}
}

// mayAlterValues is false only for the changes that are known to keep every value, or to fail. ALTER TABLE converts the rows without capturing them.
func mayAlterValues(from, to checkpoint.ColumnType) bool {
	if from == to {
		return false
	}
	integer := func(t change.Type) bool {
		return slices.Contains([]change.Kind{change.KindInt16, change.KindInt32, change.KindInt64}, t.Kind())
	}
	if integer(from.Type) && integer(to.Type) {
		return false
	}
	if from.Kind() != to.Kind() {
		return true
	}
	switch from.Kind() {
	case change.KindDecimal:
		_, oldScale := from.Digits()
		_, newScale := to.Digits()
		return newScale < oldScale
	case change.KindTime, change.KindDateTime, change.KindDateTimeOffset:
		// Types without a scale of their own round in their own way: datetime's .003 becomes .0033333.
		return !from.HasScale() || !to.HasScale() || to.Scale < from.Scale
	case change.KindText, change.KindBinary:
		// char is padded to its length, and a shorter varchar loses trailing blanks.
		padded := to.IsPadded() && (!from.IsPadded() || from.Length != to.Length)
		// A character that the new code page lacks becomes another, or a question mark.
		recoded := to.HasCodePage() && (!from.HasCodePage() || from.Collation != to.Collation)
		return padded || recoded || capacity(to.Type) < capacity(from.Type)
	}
	return true
}

func capacity(t change.Type) int {
	if t.Length <= 0 {
		return math.MaxInt
	}
	return t.Length
}

func describeType(t checkpoint.ColumnType) string {
	if t.Collation == "" {
		return t.Declaration()
	}
	return t.Declaration() + " COLLATE " + t.Collation
}

// typeOf keeps the collation only where it decides what can be stored.
func typeOf(column sqlserver.Column) checkpoint.ColumnType {
	if !column.HasCodePage() {
		return checkpoint.ColumnType{Type: column.Type}
	}
	return checkpoint.ColumnType{Type: column.Type, Collation: column.Collation}
}

func columnsOf(source *sqlserver.Source) []checkpoint.Column {
	columns := make([]checkpoint.Column, len(source.Columns))
	for i, column := range source.Columns {
		columns[i] = checkpoint.Column{ID: column.ID, Type: typeOf(column)}
	}
	slices.SortFunc(columns, func(a, b checkpoint.Column) int { return cmp.Compare(a.ID, b.ID) })
	return columns
}

// keyOf returns the key that messages have, or nil.
func keyOf(source *sqlserver.Source) (names []string) {
	for _, column := range source.KeyColumns {
		names = append(names, column.Name)
	}
	return names
}

// instanceKey returns the columns of the instance's own index, if CDC records them all.
func instanceKey(source *sqlserver.Source) []string {
	for _, name := range source.Instance.Key {
		if !slices.ContainsFunc(source.Columns, func(column sqlserver.Column) bool { return column.Name == name && !column.Dropped }) {
			return nil
		}
	}
	return source.Instance.Key
}

// filterDifference says how a table's row filter has changed, or returns "". A copy then lacks some rows, and keeps others that it should not.
func filterDifference(was, now string) string {
	switch {
	case was == now:
		return ""
	case was == "":
		return "it has been given a row filter"
	case now == "":
		return "its row filter has been removed"
	}
	return "its row filter, or a column that the filter uses, has changed"
}

// requireFilterAfterRename keeps a rename from taking a table out of its row filter, which would send every other row.
func requireFilterAfterRename(t *Table) error {
	if t.Was.Filter == "" || t.Source.Filter != "" || sameTableName(t.Was.Identity, selector.IdentityOf(t.Instance)) {
		return nil
	}
	return stop.Faultf("row_filters: %s.%s had a filter, and no entry matches its new name %s. Add one; 1 = 1 takes every row.", t.Was.Schema, t.Was.Name, t.Name())
}
