package postgres

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"slices"
	"sync"

	"github.com/jackc/pgx/v5/pgtype"
)

// tryCopy reports false, and leaves the table as it was, if the server refuses: mostly because a key is there already.
// It calls next for each row, until that returns nil.
func (w *tableWriter) tryCopy(ctx context.Context, bindings []binding, next func() *row) (copied bool, err error) {
	conn, err := w.tx.idleConn()
	if err != nil {
		return false, err
	}
	statement := fmt.Sprintf("SAVEPOINT copying; COPY %s (%s) FROM STDIN; RELEASE copying", w.table.name, columnList(bindings))
	text := &copyText{bindings: bindings, next: next}
	_, err = conn.PgConn().CopyFrom(ctx, text, statement)
	text.end()
	if sqlState(err) == "" || conn.IsClosed() {
		return err == nil, err
	}
	return false, w.tx.exec(ctx, "ROLLBACK TO copying; RELEASE copying")
}

// copyGroup is tryCopy for a group. It also reports false if there are too few rows for COPY.
func (w *tableWriter) copyGroup(ctx context.Context, g *group) (copied bool, err error) {
	rest := g.rows
	if len(rest) < copyRows {
		return false, nil
	}
	return w.tryCopy(ctx, w.bind(g), func() (r *row) {
		if len(rest) > 0 {
			r, rest = rest[0], rest[1:]
		}
		return r
	})
}

// copyText encodes rows in COPY's text format as they are read, so that Postgres starts on the first at once.
type copyText struct {
	bindings []binding
	next     func() *row
	buffer   []byte
	sent     int

	mu    sync.Mutex
	ended bool
}

// end lets go of the rows. When the connection fails, pgx returns while its goroutine is still reading.
func (c *copyText) end() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.ended = true
}

// copyChunk is about how many bytes are sent at once.
const copyChunk = 48 << 10

func (c *copyText) Read(p []byte) (int, error) {
	if c.sent == len(c.buffer) {
		if c.fill(); len(c.buffer) == 0 {
			return 0, io.EOF
		}
	}
	n := copy(p, c.buffer[c.sent:])
	c.sent += n
	return n, nil
}

func (c *copyText) fill() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.buffer, c.sent = slices.Grow(c.buffer[:0], 2*copyChunk), 0
	for !c.ended && len(c.buffer) < copyChunk {
		r := c.next()
		if c.ended = r == nil; c.ended {
			return
		}
		c.buffer = appendCopyLine(c.buffer, c.bindings, r)
	}
}

// appendCopyLine first writes the values as they are. Few need an escape, and searching a whole line for that is much faster than testing each byte.
func appendCopyLine(dst []byte, bindings []binding, r *row) []byte {
	start, nulls := len(dst), 0
	for i := range bindings {
		value := bindings[i].text(r)
		if !value.Valid {
			value.String = `\N`
			nulls++
		}
		dst = append(append(dst, value.String...), '\t')
	}
	line := dst[start:]
	isPlain := bytes.Count(line, []byte{'\t'}) == len(bindings) && bytes.Count(line, []byte{'\\'}) == nulls &&
		bytes.IndexByte(line, '\n') < 0 && bytes.IndexByte(line, '\r') < 0
	if !isPlain {
		dst = dst[:start]
		for i := range bindings {
			dst = append(appendCopyText(dst, bindings[i].text(r)), '\t')
		}
	}
	dst[len(dst)-1] = '\n'
	return dst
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
