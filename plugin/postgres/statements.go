package postgres

import (
	"context"
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgtype"
	"github.com/tidwall/gjson"
)

// copyRows is the number of rows from which COPY repays its savepoint.
const copyRows = 100

// binding ties a field of the rows to a column of the table.
type binding struct {
	field
	column
	at int
}

func (b *binding) text(r *row) pgtype.Text {
	v := r.values[b.at]
	if v.kind == gjson.Null {
		return pgtype.Text{}
	}
	return pgtype.Text{String: b.input(v, b.declared), Valid: true}
}

// write applies a group, whose keys all differ.
func (t *target) write(ctx context.Context, tx pgx.Tx, g *group) error {
	var bindings []binding
	var names, values, assignments, matches []string
	for i, f := range g.fields {
		// A column that is missing by now has had only nulls.
		c, found := t.columns[f.name]
		if !found || c.generated && !f.key || g.remove && !f.key {
			continue
		}
		name, value := quote(f.name), fmt.Sprintf("s.c%d::%s", len(bindings), c.cast)
		bindings, names, values = append(bindings, binding{f, c, i}), append(names, name), append(values, value)
		if f.key {
			matches = append(matches, "t."+name+" = "+value)
		} else {
			assignments = append(assignments, name+" = "+value)
		}
	}
	columns, match := strings.Join(names, ", "), strings.Join(matches, " AND ")

	if g.fresh && !t.overlaps && len(g.rows) >= copyRows {
		if copied, err := tryCopy(ctx, tx, fmt.Sprintf("COPY %s (%s) FROM STDIN", t.name, columns), bindings, g.rows); copied || err != nil {
			return err
		}
	}

	set, err := newRowSet(tx, bindings, g.rows)
	if err != nil {
		return err
	}
	if g.remove {
		_, err := set.exec(ctx, fmt.Sprintf("DELETE FROM %s t USING %s WHERE %s", t.name, set.from, match))
		return err
	}
	// ON CONFLICT would be slower, and would check NOT NULL on the absent columns of rows that exist.
	var updated, inserted int
	if !g.history {
		if updated, err = set.exec(ctx, fmt.Sprintf("UPDATE %s t SET %s FROM %s WHERE %s", t.name, strings.Join(assignments, ", "), set.from, match)); err != nil {
			return err
		}
	}
	if updated < len(g.rows) {
		inserted, err = set.exec(ctx, fmt.Sprintf("INSERT INTO %[1]s (%s) OVERRIDING SYSTEM VALUE SELECT %s FROM %s WHERE NOT EXISTS (SELECT FROM %[1]s t WHERE %[5]s)",
			t.name, columns, strings.Join(values, ", "), set.from, match))
	}
	if g.fresh {
		t.overlaps = inserted < len(g.rows)
	}
	return err
}

// sweep removes the rows that were not written during a snapshot. If one run of the input read all of it,
// a position beyond its end is from another history of the source, such as the server before a move.
func (t *target) sweep(ctx context.Context, tx pgx.Tx, snapshot span, oneRun bool) (removed int64, _ error) {
	tag, err := tx.Exec(ctx, fmt.Sprintf(`DELETE FROM %s WHERE %s IS NULL OR %[2]s COLLATE "C" < $1 OR $3 AND %[2]s COLLATE "C" > $2`, t.name, positionColumn),
		snapshot.began, snapshot.ended, oneRun)
	return tag.RowsAffected(), err
}

// rowSet is rows as parameters, one array for each column. Unlike a staging table, it needs no rights and leaves nothing to clean up.
type rowSet struct {
	tx     pgx.Tx
	from   string
	arrays [][]byte
}

func newRowSet(tx pgx.Tx, bindings []binding, rows []*row) (set rowSet, err error) {
	set = rowSet{tx: tx, arrays: make([][]byte, len(bindings))}
	calls := make([]string, len(bindings))
	texts := make(pgtype.FlatArray[pgtype.Text], len(rows))
	for i := range bindings {
		for j, r := range rows {
			texts[j] = bindings[i].text(r)
		}
		if set.arrays[i], err = tx.Conn().TypeMap().Encode(pgtype.TextArrayOID, pgtype.BinaryFormatCode, texts, nil); err != nil {
			return set, err
		}
		calls[i] = fmt.Sprintf("unnest($%d::text[]) AS c%d", i+1, i)
	}
	// In the select list the calls run in step, and are not stored first as they would be in FROM.
	set.from = "(SELECT " + strings.Join(calls, ", ") + ") s"
	return set, nil
}

func (s rowSet) exec(ctx context.Context, statement string) (rows int, _ error) {
	tag, err := s.tx.Conn().PgConn().ExecParams(ctx, statement, s.arrays, nil, []int16{pgtype.BinaryFormatCode}, nil).Close()
	return int(tag.RowsAffected()), err
}

// tryCopy reports false, and leaves the table as it was, if the server refuses: mostly because a key is there already.
func tryCopy(ctx context.Context, tx pgx.Tx, statement string, bindings []binding, rows []*row) (copied bool, err error) {
	_, err = tx.Conn().PgConn().CopyFrom(ctx, &copyText{bindings: bindings, rows: rows}, "SAVEPOINT copying; "+statement+"; RELEASE copying")
	if sqlState(err) == "" || tx.Conn().IsClosed() {
		return err == nil, err
	}
	_, err = tx.Exec(ctx, "ROLLBACK TO copying; RELEASE copying")
	return false, err
}

// copyText encodes rows in COPY's text format as they are read, so that Postgres starts on the first at once.
type copyText struct {
	bindings []binding
	rows     []*row
	buffer   []byte
	sent     int
}

// copyChunk is about how many bytes are sent at once.
const copyChunk = 16 << 10

func (c *copyText) Read(p []byte) (int, error) {
	if c.sent == len(c.buffer) {
		if len(c.rows) == 0 {
			return 0, io.EOF
		}
		c.buffer, c.sent = slices.Grow(c.buffer[:0], 2*copyChunk), 0
		for ; len(c.rows) > 0 && len(c.buffer) < copyChunk; c.rows = c.rows[1:] {
			for i := range c.bindings {
				c.buffer = append(appendCopyText(c.buffer, c.bindings[i].text(c.rows[0])), '\t')
			}
			c.buffer[len(c.buffer)-1] = '\n'
		}
	}
	n := copy(p, c.buffer[c.sent:])
	c.sent += n
	return n, nil
}

var copyEscapes = [256]byte{'\\': '\\', '\t': 't', '\n': 'n', '\r': 'r'}

func appendCopyText(dst []byte, value pgtype.Text) []byte {
	if !value.Valid {
		return append(dst, `\N`...)
	}
	text, copied := value.String, 0
	for i := range len(text) {
		if escape := copyEscapes[text[i]]; escape != 0 {
			dst, copied = append(append(dst, text[copied:i]...), '\\', escape), i+1
		}
	}
	return append(dst, text[copied:]...)
}
