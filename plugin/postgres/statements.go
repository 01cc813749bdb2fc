package postgres

import (
	"context"
	"encoding/binary"
	"fmt"
	"math"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5/pgtype"

	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/change"
)

// copyRows is the number of rows from which COPY repays its savepoint.
const copyRows = 100

// ownColumn is one that the output adds to a table.
type ownColumn struct {
	name, definition string
	// value returns "" for NULL.
	value func(*row) string
}

var ownPosition = ownColumn{positionColumn, `text COLLATE "C"`, func(r *row) string { return r.position }}

// ownColumns returns those that the table has, or is to get.
func (w *tableWriter) ownColumns() []ownColumn {
	if w.claim.Merged {
		return append([]ownColumn{ownDatabase}, w.layoutColumns()...)
	}
	return w.layoutColumns()
}

func (w *tableWriter) layoutColumns() []ownColumn {
	switch {
	case w.claim.Mode == modeHistory:
		return historyColumns
	case w.claim.Mode == modeSCD2:
		return versionColumns
	// After a change back to hard deletes, a row that returns must still lose its flag.
	case w.settings.softDeletes, w.table.has(deletedAtColumn):
		return []ownColumn{ownPosition, {deletedAtColumn, "timestamptz", w.deletedAt}}
	}
	return []ownColumn{ownPosition}
}

// binding ties a field of the rows, or one of the output's own columns, to a column of the table.
type binding struct {
	field  field
	column column
	// at is the field's place, unless `own` is set.
	at  int
	own func(*row) string
}

func (b *binding) text(r *row) pgtype.Text {
	if b.own != nil {
		text := b.own(r)
		return pgtype.Text{String: text, Valid: text != ""}
	}
	v := r.values[b.at]
	if !v.IsSet() {
		return pgtype.Text{}
	}
	return pgtype.Text{String: b.column.input(v, b.field.declared), Valid: true}
}

// bind returns what a statement takes from a group's rows.
func (w *tableWriter) bind(g *group) (bindings []binding) {
	for i, f := range g.shape.fields {
		// A column that is missing by now has had only nulls.
		c, found := w.table.columns[f.name]
		if found && (f.key || !c.generated && !g.keyOnly) {
			bindings = append(bindings, binding{field: f, column: c, at: i})
		}
	}
	for _, own := range w.ownColumns() {
		if c, found := w.table.columns[own.name]; found {
			inKey := own.name == databaseColumn || own.name == positionColumn && w.claim.Mode == modeHistory
			bindings = append(bindings, binding{field: field{name: own.name, key: inKey}, column: c, own: own.value})
		}
	}
	return bindings
}

func columnList(bindings []binding) string {
	names := make([]string, len(bindings))
	for i := range bindings {
		names[i] = bindings[i].field.name
	}
	return quoteAll(names)
}

// rowSet is rows as parameters, one array for each column. Unlike a staging table, it needs no rights and leaves nothing to clean up.
// In statements it is `s`, and the table is `t`.
type rowSet struct {
	w        *tableWriter
	bindings []binding
	// from also has the column n, which numbers the rows from 0.
	from   string
	arrays [][]byte
	// single tells that it has one row.
	single bool
}

var binaryFormat = []int16{pgtype.BinaryFormatCode}

// newRowSet returns a set that is good until the next call.
func (w *tableWriter) newRowSet(bindings []binding, rows []*row) *rowSet {
	set := &rowSet{w: w, bindings: bindings, arrays: make([][]byte, len(bindings)), single: len(rows) == 1}
	// In the select list the calls run in step, and are not stored first as they would be in FROM.
	column, numbers := "unnest($%d::text[]) AS c%d, ", fmt.Sprintf("generate_series(0, %d)", len(rows)-1)
	if set.single {
		// Postgres then has no join to plan, which would cost more than writing the row.
		column, numbers = "($%d::text[])[1] AS c%d, ", "0"
	}
	from, buffer := []byte("(SELECT "), w.tx.arrays[:0]
	for i := range bindings {
		start := len(buffer)
		buffer = appendTextArray(buffer, &bindings[i], rows)
		set.arrays[i], from = buffer[start:], fmt.Appendf(from, column, i+1, i)
	}
	set.from, w.tx.arrays = string(from)+numbers+" AS n) s", buffer
	return set
}

// appendTextArray writes a text[] in the binary format. pgx's encoder would allocate for each value.
func appendTextArray(dst []byte, b *binding, rows []*row) []byte {
	const dimensions, mayHaveNulls, firstIndex, null = 1, 1, 1, math.MaxUint32
	for _, word := range []uint32{dimensions, mayHaveNulls, pgtype.TextOID, uint32(len(rows)), firstIndex} {
		dst = binary.BigEndian.AppendUint32(dst, word)
	}
	for _, r := range rows {
		if text := b.text(r); text.Valid {
			dst = append(binary.BigEndian.AppendUint32(dst, uint32(len(text.String))), text.String...)
		} else {
			dst = binary.BigEndian.AppendUint32(dst, null)
		}
	}
	return dst
}

// value returns the expression for the binding at i.
func (s *rowSet) value(i int) string { return fmt.Sprintf("s.c%d::%s", i, s.bindings[i].column.cast) }

// named returns the expression for a column.
func (s *rowSet) named(name string) string {
	return s.value(slices.IndexFunc(s.bindings, func(b binding) bool { return b.field.name == name }))
}

// matchesKey is the condition that ties the table's rows to the set's.
func (s *rowSet) matchesKey() string {
	var matches []string
	for i, b := range s.bindings {
		if b.field.key {
			matches = append(matches, "t."+quote(b.field.name)+" = "+s.value(i))
		}
	}
	return strings.Join(matches, " AND ")
}

// isSame is the condition that the table's row has the value of the binding at i, also if that is NULL.
func (s *rowSet) isSame(i int) string {
	b := &s.bindings[i]
	if !b.column.plain {
		return fmt.Sprintf(`t.%s::text COLLATE "C" IS NOT DISTINCT FROM %s::text`, quote(b.field.name), s.value(i))
	}
	return fmt.Sprintf("t.%s IS NOT DISTINCT FROM %s", quote(b.field.name), s.value(i))
}

// assignments sets every column but the key's.
func (s *rowSet) assignments() string {
	var assignments []string
	for i, b := range s.bindings {
		if !b.field.key {
			assignments = append(assignments, quote(b.field.name)+" = "+s.value(i))
		}
	}
	return strings.Join(assignments, ", ")
}

func (s *rowSet) insertion(table tableName) string {
	values := make([]string, len(s.bindings))
	for i := range s.bindings {
		values[i] = s.value(i)
	}
	return fmt.Sprintf("INSERT INTO %s (%s) OVERRIDING SYSTEM VALUE SELECT %s FROM %s", table, columnList(s.bindings), strings.Join(values, ", "), s.from)
}

// missingInsertion inserts the rows whose keys the table lacks.
// ON CONFLICT would be slower, and would check NOT NULL on the absent columns of rows that exist.
func (s *rowSet) missingInsertion(table tableName) string {
	return fmt.Sprintf("%s WHERE NOT EXISTS (SELECT FROM %s t WHERE %s)", s.insertion(table), table, s.matchesKey())
}

// query returns the rows of a result as text.
func (s *rowSet) query(ctx context.Context, statement string) ([][][]byte, error) {
	conn, err := s.w.tx.idleConn()
	if err != nil {
		return nil, err
	}
	result := conn.PgConn().ExecParams(ctx, statement, s.arrays, nil, binaryFormat, nil).Read()
	return result.Rows, result.Err
}

// exec sends a statement, and waits for it only on a careful try. `counted` may be nil, and gets the number of rows once that is known.
func (s *rowSet) exec(ctx context.Context, statement string, counted func(rows int)) (err error) {
	w, asked := s.w, request{text: statement, arguments: s.arrays, formats: binaryFormat}
	if s.single && w.findsByIndex {
		if asked.described, err = w.tx.prepare(ctx, statement); err != nil {
			return err
		}
	}
	waits := w.tx.care != fast
	w.tx.pipeline.add(ctx, asked, func(rows int, err error) {
		switch {
		case err != nil && !waits:
			w.tx.failed = w.failure(nil, err)
		case err == nil && counted != nil:
			counted(rows)
		}
	})
	switch {
	case waits:
		return w.tx.pipeline.await()
	case s.single:
		// Waking Postgres for it alone would cost more than it gains.
		return nil
	}
	return w.tx.pipeline.push()
}

// execGroup runs the statement that `compose` makes for a group's rows.
func (w *tableWriter) execGroup(ctx context.Context, g *group, compose func(*rowSet) string) error {
	set := w.newRowSet(w.bind(g), g.rows)
	return set.exec(ctx, compose(set), nil)
}

// insertAll is for rows that no key keeps out of the table.
func (w *tableWriter) insertAll(ctx context.Context, g *group) error {
	copied, err := w.copyGroup(ctx, g)
	if copied || err != nil {
		return err
	}
	return w.execGroup(ctx, g, func(set *rowSet) string { return set.insertion(w.table.name) })
}

// writeGroups runs a statement that puts rows into the table, for each group.
func (w *tableWriter) writeGroups(ctx context.Context, list []*group, write statement) error {
	return w.runGroups(ctx, list, func(ctx context.Context, g *group) error {
		if err := write(ctx, g); err != nil {
			return err
		}
		highest := slices.MaxFunc(g.rows, func(a, b *row) int { return strings.Compare(a.position, b.position) })
		w.noteWritten(g.shape, highest.position)
		return nil
	})
}

// jsonText returns a JSON object as jsonb takes it.
func jsonText(object string) string {
	if strings.Contains(object, `\u0000`) {
		return nulsInJSON.Replace(object)
	}
	return object
}

// isRead tells a snapshot's row from a change.
func isRead(r *row) bool { return r.op == change.Read }
