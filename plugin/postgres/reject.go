package postgres

import (
	"context"
	"crypto/sha256"
	"fmt"
	"strings"
	"unicode"
	"unicode/utf16"
)

// statement applies a group's rows. It returns Postgres's error as it is.
type statement func(context.Context, *group) error

// rejection is a row that is set aside.
type rejection struct {
	row    *row
	reason string
}

func (w *tableWriter) runGroups(ctx context.Context, list []*group, run statement) error {
	for _, g := range list {
		if w.tx.care != fast {
			if err := w.runCarefully(ctx, g, run); err != nil {
				return err
			}
		} else if err := run(ctx, g); err != nil {
			return w.failure(nil, err)
		}
	}
	return nil
}

// runCarefully halves a group that Postgres refuses until the rows at fault are alone. One in a thousand takes twenty statements.
func (w *tableWriter) runCarefully(ctx context.Context, g *group, run statement) error {
	refusal, err := w.tx.tryAlone(ctx, func() error { return run(ctx, g) })
	switch {
	case err != nil:
		return w.failure(nil, err)
	case refusal == nil:
		return nil
	case !isAboutRow(refusal):
		return w.failure(nil, refusal)
	case len(g.rows) > 1:
		half := len(g.rows) / 2
		return w.runGroups(ctx, []*group{g.with(g.rows[:half]...), g.with(g.rows[half:]...)}, run)
	case !w.settings.deadLetter:
		return w.failure(g.rows[0], refusal)
	}
	refused := g.rows[0]
	w.rejected = append(w.rejected, rejection{refused, explain(refusal).Error()})
	if refused.previous == nil {
		return nil
	}
	// The table was made to fit only the last write of each key.
	earlier := g.with(refused.previous)
	if err := w.evolve(ctx, earlier); err != nil {
		return err
	}
	return w.runCarefully(ctx, earlier, run)
}

// tryAlone undoes only `step` if Postgres refuses it. After `err` the transaction cannot go on.
func (t *transaction) tryAlone(ctx context.Context, step func() error) (refusal, err error) {
	if err := t.exec(ctx, "SAVEPOINT alone"); err != nil {
		return nil, err
	}
	refusal = step()
	switch {
	case refusal == nil:
		return nil, t.exec(ctx, "RELEASE alone")
	case sqlState(refusal) == "" || t.conn.IsClosed():
		return nil, refusal
	}
	return refusal, t.exec(ctx, "ROLLBACK TO alone; RELEASE alone")
}

// The digest keeps a message that is sent again from being stored twice; the rows of a snapshot share their position.
// json, unlike jsonb, takes any message, also one with a NUL.
const (
	createRejected = `CREATE TABLE %s (table_name text NOT NULL, position text COLLATE "C" NOT NULL, op text NOT NULL, reason text NOT NULL, ` +
		`message json NOT NULL, rejected_at timestamptz NOT NULL DEFAULT now(), digest bytea NOT NULL, PRIMARY KEY (table_name, position, digest))`
	insertRejected = `INSERT INTO %s (table_name, position, op, reason, message, digest)
SELECT $1, * FROM unnest($2::text[], $3::text[], $4::text[], $5::text[]::json[], $6::bytea[]) ON CONFLICT DO NOTHING`
)

func (w *tableWriter) storeRejected(ctx context.Context) error {
	if len(w.rejected) == 0 {
		return nil
	}
	name := w.schema.table(rejectedTable)
	if !w.schema.hasRejected {
		script := fmt.Sprintf(createRejected, name)
		if err := w.tx.exec(ctx, script); err != nil {
			return failure(w.source, "", fmt.Errorf("cannot create %s: %w. It needs: %s", name, explain(err), script))
		}
		w.schema.hasRejected = true
	}
	var positions, ops, reasons, messages []string
	var digests [][]byte
	for _, each := range w.rejected {
		body, _ := each.row.message.AsBytes() // the parser has read it
		digest, text := sha256.Sum256(body), string(body)
		if w.tx.encoding != "UTF8" {
			text = asASCII(text)
		}
		positions, ops, reasons = append(positions, each.row.position), append(ops, string(each.row.op)), append(reasons, each.reason)
		messages, digests = append(messages, text), append(digests, digest[:])
	}
	w.tx.queued.Queue(fmt.Sprintf(insertRejected, name), w.table.name.table, positions, ops, reasons, messages, digests)
	if err := w.tx.send(ctx); err != nil {
		return failure(w.source, "", fmt.Errorf("cannot write to %s: %w", name, explain(err)))
	}
	return nil
}

// asASCII escapes JSON text for a database whose encoding may lack its characters.
func asASCII(text string) string {
	var ascii strings.Builder
	for _, unit := range utf16.Encode([]rune(text)) {
		if unit <= unicode.MaxASCII {
			ascii.WriteByte(byte(unit))
		} else {
			fmt.Fprintf(&ascii, `\u%04x`, unit)
		}
	}
	return ascii.String()
}

func (w *tableWriter) reportRejected() {
	if len(w.rejected) == 0 {
		return
	}
	first := w.rejected[0]
	w.tx.output.rejectedRows.Incr(int64(len(w.rejected)), w.source.Database, w.source.String())
	w.tx.output.log.Warnf("%s: %s lacks %d changes that Postgres refused. They are in %s. The first is at %s: %s.",
		w.subject(), w.table.name, len(w.rejected), w.schema.table(rejectedTable), first.row.position, first.reason)
}
