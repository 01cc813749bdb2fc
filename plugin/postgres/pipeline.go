package postgres

import (
	"context"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
)

// pipeline sends statements without waiting for their results, so that Postgres works on one while the next is made.
type pipeline struct {
	conn *pgx.Conn
	// open is nil unless results are outstanding. Nothing else may use the connection meanwhile.
	open *pgconn.Pipeline
	// outcomes has one for each outstanding result.
	outcomes []outcome
	// unsent tells that statements have been added since the last push.
	unsent bool
}

// outcome takes a statement's count of rows, or its error.
type outcome func(rows int, err error)

// request is a statement with its arguments.
type request struct {
	text string
	// described is nil unless the statement has been prepared.
	described *pgconn.StatementDescription
	arguments [][]byte
	formats   []int16
}

// add takes a request, which goes with the next push.
func (p *pipeline) add(ctx context.Context, r request, done outcome) {
	if p.open == nil {
		p.open = p.conn.PgConn().StartPipeline(ctx)
	}
	if r.described == nil {
		p.open.SendQueryParams(r.text, r.arguments, nil, r.formats, nil)
	} else {
		p.open.SendQueryPrepared(r.described.Name, r.arguments, r.formats, nil)
	}
	p.outcomes, p.unsent = append(p.outcomes, done), true
}

// isEmpty reports whether every statement has been answered.
func (p *pipeline) isEmpty() bool { return p.open == nil }

// push sends what has been added. It ends with a Sync, which commits nothing behind a BEGIN,
// and without which the server's idle timeout would not free the locks of a process that has frozen.
func (p *pipeline) push() error {
	if !p.unsent {
		return nil
	}
	p.unsent = false
	return p.open.Sync()
}

// await takes one round trip if results are outstanding. It returns the first error, behind which no outcome is told.
func (p *pipeline) await() error {
	if p.isEmpty() {
		return nil
	}
	_ = p.push() // the results tell of its error
	open, outcomes := p.open, p.outcomes
	p.open, p.outcomes = nil, nil
	for _, done := range outcomes {
		rows, err := nextCount(open)
		if done(rows, err); err != nil {
			_ = open.Close() // the later statements have failed because this one has
			return err
		}
	}
	return open.Close()
}

// nextCount passes over the answer to a Sync.
func nextCount(open *pgconn.Pipeline) (rows int, _ error) {
	for {
		next, err := open.GetResults()
		if err != nil {
			return 0, err
		}
		switch result := next.(type) {
		case *pgconn.PipelineSync:
		case *pgconn.ResultReader:
			tag, err := result.Close()
			return int(tag.RowsAffected()), err
		default:
			return 0, pgconn.ErrConnClosed
		}
	}
}
