package stream

import (
	"context"
	"database/sql/driver"
	"errors"
	"fmt"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/change"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/batch"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/checkpoint"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/format"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/lsn"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/sqlserver"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/timeline"
)

// database is a Server, a Survey and a timeline.Server over rows in memory. Its tables are (id int, v nvarchar).
// A test fills it before it plans, and looks at the counters afterwards.
type database struct {
	timeline.Server
	t       *testing.T
	tables  []*batch.Table
	rows    map[*sqlserver.Source][]sqlserver.Row
	commits []sqlserver.Commit
	// seq is the last seqval.
	seq lsn.LSN
	// readErr ends each read, and checkErr is what CheckRead says.
	readErr, checkErr error

	// mu guards the fields below.
	mu    sync.Mutex
	reads map[string]int
	// ghosts has the argument of each ReadNet.
	ghosts []bool
}

func newDatabase(t *testing.T, paths ...sqlserver.Path) *database {
	d := &database{t: t, rows: map[*sqlserver.Source][]sqlserver.Row{}, reads: map[string]int{}}
	for i, path := range paths {
		name := fmt.Sprint("t", i)
		source := &sqlserver.Source{Instance: sqlserver.Instance{Name: name, Schema: "dbo", Table: name, NetChanges: true}, Path: path}
		source.Columns = []sqlserver.Column{
			{Column: change.Column{Name: "id", Type: change.Type{Base: "int"}}, Ordinal: 1},
			{Column: change.Column{Name: "v", Type: change.Type{Base: "nvarchar"}}, Ordinal: 2, Index: 1},
		}
		source.KeyColumns = source.Columns[:1]
		encoder, err := format.NewTable(source, 0, format.Options{MaxValueBytes: 1 << 30, Stream: change.Stream{Format: change.Envelope}})
		require.NoError(t, err)
		d.tables = append(d.tables, &batch.Table{Entry: i, Source: source, Encoder: encoder})
	}
	return d
}

// begin starts a transaction, a second after the last.
func (d *database) begin() lsn.LSN {
	commit := sqlserver.Commit{LSN: d.head().Next().Next(), Clock: time.Date(2027, 1, 2, 9, 0, len(d.commits), 0, time.UTC)}
	d.commits = append(d.commits, commit)
	return commit.LSN
}

func (d *database) head() lsn.LSN {
	if len(d.commits) == 0 {
		return lsn.LSN{}
	}
	return d.commits[len(d.commits)-1].LSN
}

// write adds a change, which has a row for each operation, to the last transaction. It returns the change's position.
func (d *database) write(table int, id int64, v string, operations ...uint8) lsn.Position {
	d.seq = d.seq.Next()
	source, commit := d.tables[table].Source, d.commits[len(d.commits)-1]
	row := sqlserver.Row{Position: lsn.Position{LSN: commit.LSN, Seq: d.seq}, Clock: commit.Clock, Mask: []byte{0b10}, Values: []driver.Value{id, v}}
	if source.Path == sqlserver.Net {
		row.Position.Seq = lsn.LSN{}
	}
	for _, operation := range operations {
		row.Position.Step = operation
		d.rows[source] = append(d.rows[source], row)
	}
	return row.Position
}

func (d *database) between(s *sqlserver.Source, from lsn.Position, to lsn.LSN) []sqlserver.Row {
	if s.Path != sqlserver.ChangeTable {
		from = lsn.Before(from.Needs())
	}
	// A read that starts at an update's new row gets the old one too.
	if from.Step == sqlserver.OpAfterUpdate {
		from.Step = sqlserver.OpBeforeUpdate
	}
	index := func(at lsn.Position) int {
		i, _ := slices.BinarySearchFunc(d.rows[s], at, func(row sqlserver.Row, at lsn.Position) int { return row.Position.Compare(at) })
		return i
	}
	return d.rows[s][index(from):max(index(from), index(lsn.After(to)))]
}

func (d *database) Read(_ context.Context, s *sqlserver.Source, from lsn.Position, to lsn.LSN, limit int, visit func(*sqlserver.Row) error) error {
	d.mu.Lock()
	d.reads[s.Name]++
	d.mu.Unlock()
	rows := d.between(s, from, to)
	for _, row := range rows[:min(limit, len(rows))] {
		err := visit(&row)
		if errors.Is(err, sqlserver.ErrEnough) {
			break
		}
		if err != nil {
			return err
		}
	}
	return d.readErr
}

func (d *database) ReadNet(ctx context.Context, s *sqlserver.Source, from, to lsn.LSN, ghosts bool, visit func(*sqlserver.Row) error) error {
	d.mu.Lock()
	d.ghosts = append(d.ghosts, ghosts)
	d.mu.Unlock()
	return d.Read(ctx, s, lsn.Before(from), to, len(d.rows[s]), visit)
}

func (d *database) FirstCommit(_ context.Context, s *sqlserver.Source, from lsn.Position, to lsn.LSN) (first lsn.LSN, _ error) {
	if rows := d.between(s, from, to); len(rows) > 0 {
		first = rows[0].Position.LSN
	}
	return first, nil
}

func (d *database) CheckRead(context.Context, *sqlserver.Source, lsn.Position, lsn.LSN) error {
	return d.checkErr
}

func (d *database) InsertsBeforeDelete(context.Context, *sqlserver.Source, lsn.LSN) (bool, error) {
	return false, nil
}

func (d *database) SurvivingKeys(context.Context, *sqlserver.Source, lsn.LSN, func([]driver.Value) error) error {
	return errors.New("no transaction here inserts and deletes one key")
}

func (d *database) Busy(_ context.Context, from []lsn.LSN, to lsn.LSN) (busy []bool, _ error) {
	for i, t := range d.tables {
		busy = append(busy, len(d.between(t.Source, lsn.Before(from[i]), to)) > 0)
	}
	return busy, nil
}

func (d *database) Commits(_ context.Context, from, to lsn.LSN, limit int) (commits []sqlserver.Commit, _ error) {
	for _, commit := range d.commits {
		if !commit.LSN.Less(from) && !to.Less(commit.LSN) && len(commits) < limit {
			commits = append(commits, commit)
		}
	}
	return commits, nil
}

func (d *database) CommitsUpTo(ctx context.Context, lsns ...lsn.LSN) (last []sqlserver.Commit, _ error) {
	for _, at := range lsns {
		commits, _ := d.Commits(ctx, lsn.LSN{}, at, len(d.commits))
		last = append(last, commits[len(commits)-1])
	}
	return last, nil
}

// session runs each task as it is queued, and keeps what comes out.
type session struct {
	batch.Store
	config   Config
	batches  *batch.Batcher
	messages []format.Message
	state    checkpoint.State
	// stored has each range's bound, and how many messages were out before it was stored.
	stored map[lsn.LSN]int
}

func (d *database) open(entries ...checkpoint.Table) *session {
	s := &session{stored: map[lsn.LSN]int{}}
	s.state.Tables = append(entries, make([]checkpoint.Table, len(d.tables)-len(entries))...)
	s.batches = batch.New(batch.Config{
		Limits: batch.Limits{Rows: 100, Bytes: 1 << 20}, Tables: d.tables, Store: s,
		Emit: func(_ context.Context, b batch.Batch) error {
			s.messages, s.state = append(s.messages, b.Messages...), b.State
			return nil
		},
	}, s.state)
	var reads sync.WaitGroup
	d.t.Cleanup(reads.Wait)
	s.config = Config{
		Server: d, Survey: d, Timeline: timeline.New(d, time.UTC, time.Time{}), Tables: d.tables, Go: reads.Go,
		Queue: func(ctx context.Context, task batch.Task) error { return task(ctx, s.batches) },
	}
	return s
}

func (s *session) StoreRange(_ context.Context, _ checkpoint.State, bound lsn.LSN, _ time.Time) error {
	s.stored[bound] = len(s.messages)
	return nil
}
