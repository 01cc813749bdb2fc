package postgres

import (
	"context"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
)

// maxPreparedText bounds the server's memory for one connection: a plan grows with its statement. It is enough for about 200.
const maxPreparedText = 256 << 10

// prepared has a connection's prepared statements, by their text: those about the output's own tables, and those that write one row.
// Planning them takes longer than running them. The plan of one that writes many rows would go stale as its table grows.
type prepared struct {
	statements map[string]*pgconn.StatementDescription
	// room is how many more bytes of text it may have.
	room int
}

const preparedKey = "prepared"

// preparedOn takes the server process that a transaction has found itself in. Behind a pooler that is not the one which
// the connection was told of. The next transaction may then get another, so nothing is prepared.
func preparedOn(conn *pgx.Conn, process uint32) *prepared {
	kept, found := conn.PgConn().CustomData()[preparedKey].(*prepared)
	if found {
		return kept
	}
	kept = &prepared{statements: map[string]*pgconn.StatementDescription{}}
	if process == conn.PgConn().PID() {
		kept.room = maxPreparedText
	}
	conn.PgConn().CustomData()[preparedKey] = kept
	return kept
}

// prepare returns nil if there is no room for the statement. pgx uses a prepared one wherever it is given the same text.
func (t *transaction) prepare(ctx context.Context, statement string) (*pgconn.StatementDescription, error) {
	kept := preparedOn(t.conn, t.process)
	if known := kept.statements[statement]; known != nil || kept.room < len(statement) {
		return known, nil
	}
	conn, err := t.idleConn()
	if err != nil {
		return nil, err
	}
	described, err := conn.Prepare(ctx, statement, statement)
	if err != nil {
		return nil, err
	}
	kept.statements[statement] = described
	kept.room -= len(statement)
	return described, nil
}

// sendAndPrepare is send for queries that later batches will repeat.
func (t *transaction) sendAndPrepare(ctx context.Context) error {
	var repeated []string
	for _, query := range t.queued.QueuedQueries {
		// The others are commands such as LOCK, which have no plan.
		if len(query.Arguments) > 0 {
			repeated = append(repeated, query.SQL)
		}
	}
	if err := t.send(ctx); err != nil {
		return err
	}
	for _, statement := range repeated {
		if _, err := t.prepare(ctx, statement); err != nil {
			return err
		}
	}
	return nil
}

// ofAnyLength hides an array from the planner, which would otherwise find it worth planning again for each short one.
func ofAnyLength(array string) string { return "(SELECT " + array + ")" }
