package postgres

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
)

// maxHashed bounds the columns in rowsIndex, whose expression must fit in a row of the catalog.
const maxHashed = 64

// rowHash is the expression in rowsIndex. Postgres computes it, so that it follows a change of type, and hashes equal values alike.
// It only narrows the search: the values themselves are compared too.
func rowHash(values []string) string {
	return "hash_record_extended(ROW(" + strings.Join(append([]string{"true"}, values...), ", ") + "), 0)"
}

// hashedColumns returns those of rowsIndex.
func (t *target) hashedColumns() []string {
	rows := t.ownIndex(rowsIndex)
	if rows == nil {
		return nil
	}
	return slices.DeleteFunc(slices.Clone(rows.columns), func(name string) bool { return name == positionColumn || name == databaseColumn })
}

// fitRowsIndex makes rowsIndex hash only columns that a shape has, and whose values every stored row has.
// With `grow` it also takes in those that have become such.
func (w *tableWriter) fitRowsIndex(ctx context.Context, s *shape, grow bool) error {
	table := w.table
	var usable []string
	for _, f := range s.fields {
		c := table.columns[f.name]
		if c.plain && !c.generated && !f.lostWhenOld && w.receipt.columns.lacked(f.name) == "" {
			usable = append(usable, f.name)
		}
	}
	slices.SortFunc(usable, func(a, b string) int { return cmp.Compare(table.columns[a].number, table.columns[b].number) })
	wanted := usable[:min(len(usable), maxHashed)]

	old, hashed := table.ownIndex(rowsIndex), table.hashedColumns()
	switch {
	case old == nil:
	case w.claim.Merged && isSubset(hashed, usable):
		return nil
	// Two databases that each have a column of their own would otherwise build the index in turns, for ever.
	case w.claim.Merged:
		wanted = slices.DeleteFunc(hashed, func(name string) bool { return !slices.Contains(usable, name) })
	case grow && len(wanted) <= len(hashed):
		return nil
	case !grow && isSubset(hashed, usable):
		return nil
	}
	quoted := make([]string, len(wanted))
	for i, name := range wanted {
		quoted[i] = quote(name)
	}
	// The position lets a delete take the newest of many copies without reading them all.
	terms := fmt.Sprintf("%s, (%s)", rowHash(quoted), storedPosition)
	if w.claim.Merged {
		terms = databaseColumn + ", " + terms
	}
	statements := []string{fmt.Sprintf("CREATE INDEX %s ON %s (%s)", table.indexName(rowsIndex, wanted), table.name, terms)}
	if old != nil {
		statements = append(statements, "DROP INDEX "+table.name.beside(old.name).String())
	}
	return w.alter(ctx, statements...)
}

// removal says what to do with the copies that match a row.
type removal struct {
	// flags keeps them as deleted. allCopies takes every one, and otherwise each row takes one.
	flags, allCopies bool
	// below is empty, or a position from which copies are left alone.
	below string
}

// removeCopies passes over a row that has no copy.
func (w *tableWriter) removeCopies(ctx context.Context, g *group, how removal) error {
	bindings := w.bind(g)
	isLacked := func(b binding) bool { return b.own == nil && w.receipt.columns.lacked(b.field.name) != "" }
	if how.below != "" {
		// The older copy lacks a column that was added since.
		bindings = slices.DeleteFunc(bindings, isLacked)
	}
	// Two rows that differ only in such a column could choose the same copy, so they go one by one.
	size := len(g.rows)
	if slices.ContainsFunc(bindings, isLacked) {
		size = 1
	}
	for rows := range slices.Chunk(g.rows, size) {
		set := w.newRowSet(bindings, rows)
		if err := set.exec(ctx, w.removalStatement(set, how), nil); err != nil {
			return err
		}
	}
	return nil
}

func (w *tableWriter) removalStatement(set *rowSet, how removal) string {
	// Equal rows are counted, so that they take as many different copies.
	var selected, grouped []string
	for i, b := range set.bindings {
		value := set.value(i)
		switch {
		case b.own != nil:
			value = "max(" + value + ")"
		case b.column.plain:
			grouped = append(grouped, value)
		default:
			value += "::text"
			grouped = append(grouped, value)
		}
		selected = append(selected, fmt.Sprintf("%s AS c%d", value, i))
	}
	limit := "s.copies"
	if how.allCopies {
		limit = "ALL"
	}
	found := fmt.Sprintf(`WITH found AS (SELECT m.*, s.* FROM (SELECT %s, count(*) AS copies FROM %s GROUP BY (%s)) s,
	LATERAL (SELECT t.tableoid AS part, t.ctid AS place FROM %s t WHERE %s ORDER BY %s DESC LIMIT %s) m) `,
		strings.Join(selected, ", "), set.from, strings.Join(grouped, ", "), w.table.name, w.matchesCopy(set, how), storedPosition, limit)

	// The first condition has Postgres go straight to the rows. The others tell apart the partitions of a user's table.
	const isFound = "t.ctid = ANY (ARRAY(SELECT place FROM found)) AND t.tableoid = s.part AND t.ctid = s.place"
	if how.flags {
		return found + fmt.Sprintf("UPDATE %s t SET %s = %s, %s = %s FROM found s WHERE %s",
			w.table.name, deletedAtColumn, set.named(deletedAtColumn), positionColumn, set.named(positionColumn), isFound)
	}
	return found + fmt.Sprintf("DELETE FROM %s t USING found s WHERE %s", w.table.name, isFound)
}

// matchesCopy is the condition for a stored row that has the set's values. A column that the set lacks is not compared.
func (w *tableWriter) matchesCopy(set *rowSet, how removal) string {
	var stored, given []string
	for _, name := range w.table.hashedColumns() {
		stored, given = append(stored, "t."+quote(name)), append(given, set.named(name))
	}
	conditions := []string{w.isOfDatabase(), rowHash(stored) + " = " + rowHash(given)}
	for i, b := range set.bindings {
		if b.own != nil {
			continue
		}
		condition := set.isSame(i)
		// ALTER TABLE gives the rows that exist a new column's default, and CDC records no change for that.
		if lacked := w.receipt.columns.lacked(b.field.name); lacked != "" {
			condition = fmt.Sprintf("(%s OR t.%s IS NULL AND %s <= %s)", condition, quote(b.field.name), storedPosition, literal(lacked))
		}
		conditions = append(conditions, condition)
	}
	if how.below != "" {
		conditions = append(conditions, storedPosition+" < "+literal(how.below))
	}
	if w.table.has(deletedAtColumn) {
		conditions = append(conditions, "t."+deletedAtColumn+" IS NULL")
	}
	return strings.Join(conditions, " AND ")
}
