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

// add takes a statement, which goes with the next push.
func (p *pipeline) add(ctx context.Context, statement string, arguments [][]byte, formats []int16, done outcome) {
	p.expect(ctx, done).SendQueryParams(statement, arguments, nil, formats, nil)
}

// addPlain is add for arguments that are Go values. `described` is nil unless the statement has been prepared.
func (p *pipeline) addPlain(ctx context.Context, statement string, described *pgconn.StatementDescription, arguments []any, done outcome) error {
	var encoded pgx.ExtendedQueryBuilder
	if err := encoded.Build(p.conn.TypeMap(), described, arguments); err != nil {
		return err
	}
	if described == nil {
		p.add(ctx, statement, encoded.ParamValues, encoded.ParamFormats, done)
	} else {
		p.expect(ctx, done).SendQueryPrepared(described.Name, encoded.ParamValues, encoded.ParamFormats, nil)
	}
	return nil
}

// expect returns where to put one statement.
func (p *pipeline) expect(ctx context.Context, done outcome) *pgconn.Pipeline {
	if p.open == nil {
		p.open = p.conn.PgConn().StartPipeline(ctx)
	}
	p.outcomes, p.unsent = append(p.outcomes, done), true
	return p.open
}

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
	if p.open == nil {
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
