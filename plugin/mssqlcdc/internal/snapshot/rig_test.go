package snapshot

import (
	"cmp"
	"context"
	"database/sql/driver"
	"encoding/json"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"strconv"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/change"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/batch"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/checkpoint"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/fake"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/format"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/keyrange"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/lsn"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/resume"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/sqlserver"
)

// row is the columns id and v.
type row [2]int64

func (r row) values() []driver.Value { return []driver.Value{r[0], r[1]} }

// commit inserts or deletes one row. Its LSN is its index in the log, plus 2.
type commit struct {
	row       row
	operation uint8
	at        time.Time
}

// server holds one table, which a writer changes while it is read.
type server struct {
	Server
	source *sqlserver.Source
	lag    time.Duration
	// hidden is how many rows a policy hides, and refusal what a read with a condition fails with.
	hidden  int64
	refusal error

	// mu guards the fields below.
	mu       sync.Mutex
	rows     []row
	log      []commit
	requests []checkpoint.Request
}

func (s *server) keyOf(r row) string {
	if len(s.source.Key) == 1 {
		return fmt.Sprintf(`{"id":%d}`, r[0])
	}
	return fmt.Sprintf(`{"id":%d,"v":%d}`, r[0], r[1])
}

// write draws from few values, so that rows come back, and have duplicates where there is no key.
func (s *server) write(random *rand.Rand) {
	s.mu.Lock()
	defer s.mu.Unlock()
	r := row{random.Int64N(20), random.Int64N(3)}
	if len(s.source.Key) == 2 {
		r = row{r[1], r[0]} // more than a chunk of rows share an id
	}
	i := slices.IndexFunc(s.rows, func(other row) bool { return s.keyOf(other) == s.keyOf(r) })
	if i < 0 || len(s.source.Key) == 0 && random.IntN(2) == 0 {
		s.rows, s.log = slices.Insert(s.rows, random.IntN(len(s.rows)+1), r), append(s.log, commit{r, sqlserver.OpInsert, time.Now()})
		return
	}
	s.log = append(s.log, commit{s.rows[i], sqlserver.OpDelete, time.Now()})
	s.rows = slices.Delete(s.rows, i, i+1)
}

func (s *server) all() []row {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.SortedFunc(slices.Values(s.rows), func(a, b row) int { return slices.Compare(a[:], b[:]) })
}

// captured returns the commits that capture has reached, and whether those are all.
func (s *server) captured() (log []commit, all bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	log = slices.DeleteFunc(slices.Clone(s.log), func(c commit) bool { return time.Since(c.at) < s.lag })
	return log, len(log) == len(s.log)
}

func (s *server) head() lsn.LSN {
	log, _ := s.captured()
	return fake.LSN(len(log) + 1)
}

func (s *server) ask(request checkpoint.Request) {
	s.mu.Lock()
	defer s.mu.Unlock()
	request.Number, request.Schema, request.Name = len(s.requests)+1, "dbo", cmp.Or(request.Name, "t")
	s.requests = append(s.requests, request)
}

func (s *server) requestsAfter(_ context.Context, taken int) ([]checkpoint.Request, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Clone(s.requests[taken:]), nil
}

func (s *server) Database(context.Context) (sqlserver.Database, error) {
	return sqlserver.Database{Now: time.Now()}, nil
}

func (s *server) DescribeTable(context.Context, *sqlserver.Source) (*sqlserver.Source, error) {
	return s.source, nil
}

func (s *server) CountRows(context.Context, *sqlserver.Source) (int64, error) {
	return int64(len(s.all())) + s.hidden, nil
}

func (s *server) CountHidden(context.Context, *sqlserver.Source) (int64, error) { return s.hidden, nil }

// picks takes every condition for id < 10.
func (s *server) picks(source *sqlserver.Source, r row) bool { return source == s.source || r[0] < 10 }

func (s *server) within(source *sqlserver.Source, part *keyrange.Range) []row {
	compare := func(value int64, text string) int {
		bound, _ := strconv.ParseInt(text, 10, 64)
		return cmp.Compare(value, bound)
	}
	return slices.DeleteFunc(s.all(), func(r row) bool {
		value := r[part.Column()]
		return !s.picks(source, r) || part.Column() == 1 && compare(r[0], part.Equal[0]) != 0 ||
			part.From != nil && compare(value, *part.From) < 0 || part.After != nil && compare(value, *part.After) <= 0 ||
			part.Below != nil && compare(value, *part.Below) >= 0
	})
}

func (s *server) Boundary(_ context.Context, source *sqlserver.Source, part *keyrange.Range, skip int, _ bool) (string, bool, error) {
	rows := s.within(source, part)
	if len(rows) <= skip {
		return "", false, nil
	}
	return fmt.Sprint(rows[skip][part.Column()]), true, nil
}

const rowTime = 7 * time.Millisecond

func (s *server) ReadRange(_ context.Context, source *sqlserver.Source, part *keyrange.Range, _ lsn.LSN, visit func([]driver.Value) error) (err error) {
	if source != s.source {
		err = s.refusal
	}
	for _, r := range s.within(source, part) {
		time.Sleep(rowTime)
		err = cmp.Or(err, visit(r.values()))
	}
	return err
}

func (s *server) ReadKeys(_ context.Context, _ *sqlserver.Source, keys []string, _ lsn.LSN, visit func([]driver.Value) error) (err error) {
	for _, r := range s.all() {
		if slices.Contains(keys, s.keyOf(r)) {
			err = cmp.Or(err, visit(r.values()))
		}
	}
	return err
}

// ReadAll takes its time, and so sees some of the changes that are made meanwhile.
func (s *server) ReadAll(_ context.Context, source *sqlserver.Source, _ lsn.LSN, visit func([]driver.Value) error) error {
	for id := range int64(20) {
		time.Sleep(rowTime)
		for _, r := range s.all() {
			if r[0] != id || !s.picks(source, r) {
				continue
			}
			if err := visit(r.values()); err != nil {
				return err
			}
		}
	}
	return nil
}

// held is a row of the replica, and the position that wrote it.
type held struct {
	row      row
	position string
}

// replica follows the rules of docs/messages.md.
type replica struct {
	rows []held
	// applied has the last position of each key. Without a key it has every position.
	applied map[string]string
	ops     map[change.Op]int
}

func (c *replica) apply(s *server, message format.Message) error {
	var m struct {
		Position, Began string
		Before, After   *struct{ ID, V int64 }
	}
	if err := json.Unmarshal(message.Body, &m); err != nil {
		return err
	}
	c.ops[message.Op]++
	if message.Op == change.SnapshotEnd {
		c.rows = slices.DeleteFunc(c.rows, func(h held) bool { return h.position < m.Began })
		return nil
	}
	key := cmp.Or(string(message.Key), m.Position)
	if m.Position <= c.applied[key] {
		return nil
	}
	c.applied[key] = m.Position

	values := cmp.Or(m.After, m.Before)
	same := func(h held) bool { return s.keyOf(h.row) == s.keyOf(row{values.ID, values.V}) }
	i := slices.IndexFunc(c.rows, same)
	switch {
	case message.Key != nil, message.AllCopies:
		c.rows = slices.DeleteFunc(c.rows, same)
	case m.After == nil && i >= 0:
		c.rows = slices.Delete(c.rows, i, i+1)
	}
	if m.After != nil {
		c.rows = append(c.rows, held{row{values.ID, values.V}, m.Position})
	}
	return nil
}

// rig runs sessions as package capture does. It must be used inside synctest.Test.
type rig struct {
	t       *testing.T
	server  *server
	replica replica
	log     fake.Log
	// state is that of the last batch that was acknowledged.
	state checkpoint.State
	// crashes is asked after each batch is applied, before it is acknowledged.
	crashes func() bool
	// stopAt ends a session at that LSN, as stop_at does.
	stopAt lsn.LSN
}

var errCrash, errDone = errors.New("crash"), errors.New("done")

func newRig(t *testing.T, keyColumns int, random *rand.Rand) *rig {
	r := &rig{t: t, server: &server{source: fake.Source("t", keyColumns)}, crashes: func() bool { return false }, stopAt: lsn.Last}
	r.replica = replica{applied: map[string]string{}, ops: map[change.Op]int{}}
	for range 100 {
		r.server.write(random)
	}
	r.server.log = nil
	entry := checkpoint.Table{Identity: checkpoint.Identity{Schema: "dbo", Name: "t"}, Mark: checkpoint.Mark{Position: lsn.After(fake.LSN(1))}}
	entry.Snapshot = resume.NewSnapshot(r.server.source, fake.LSN(1), 0, time.Now())
	r.state.Tables = []checkpoint.Table{entry}
	return r
}

func (r *rig) emit(_ context.Context, b batch.Batch) error {
	for _, message := range b.Messages {
		if err := r.replica.apply(r.server, message); err != nil {
			return err
		}
	}
	if len(b.Messages) > 0 && r.crashes() {
		return errCrash
	}
	r.state = b.State.Clone()
	return nil
}

// run runs sessions until one has delivered everything, and it is later than `until`.
func (r *rig) run(until time.Time) {
	r.t.Helper()
	err := errCrash
	for errors.Is(err, errCrash) {
		time.Sleep(time.Millisecond)
		entry := &r.state.Tables[0]
		if len(r.server.source.Key) == 0 && (entry.Snapshot != nil || entry.Recounting) {
			entry.Snapshot, entry.Recounting = resume.NewSnapshot(r.server.source, r.server.head(), 0, time.Now()), false
		}
		err = r.session(until)
	}
	require.ErrorIs(r.t, err, errDone)
}

func (r *rig) session(until time.Time) error {
	var workers sync.WaitGroup
	defer workers.Wait()
	ctx, cancel := context.WithTimeout(r.t.Context(), 10*time.Minute)
	defer cancel()

	options := format.Options{MaxValueBytes: 100, Stream: change.Stream{Format: change.Envelope}}
	encoder, err := format.NewTable(r.server.source, 0, options)
	require.NoError(r.t, err)
	tables := []*batch.Table{{Source: r.server.source, Encoder: encoder, Start: r.state.Tables[0].Position}}
	waiting, _ := r.server.requestsAfter(ctx, 0)
	loader, err := New(ctx, Config{
		Server: r.server, Tables: tables, State: r.state.Clone(), Format: options, Head: r.server.head(), Now: time.Now(),
		Newest:   func(context.Context) (lsn.LSN, error) { return r.server.head(), nil },
		Requests: r.server.requestsAfter, Waiting: len(waiting), Connections: 2, RowsPerSecond: 50, Sizes: batch.RowSizes{},
		Go: workers.Go, Log: &r.log, Once: &r.log, Progress: func(string, float64) {},
	})
	require.NoError(r.t, err)
	batches := batch.New(batch.Config{Limits: batch.Limits{Rows: 4, Bytes: 1 << 20}, Notices: []change.Op{change.SnapshotEnd}, Tables: tables, Emit: r.emit}, r.state)
	loader.Start(ctx, batches)

	tasks := make(chan batch.Task, 1)
	queue := func(ctx context.Context, task batch.Task) error {
		select {
		case tasks <- task:
			return nil
		case <-ctx.Done():
			return ctx.Err()
		}
	}
	workers.Go(func() {
		err := r.poll(ctx, loader, tables[0], queue, until)
		_ = queue(ctx, func(context.Context, *batch.Batcher) error { return err })
	})
	for done := false; !done || !loader.Counted(); {
		select {
		case task := <-tasks:
			err = task(ctx, batches)
		case task := <-loader.Tasks():
			err = task(ctx, batches)
		case <-ctx.Done():
			return ctx.Err()
		}
		if errors.Is(err, errDone) {
			done = true
			loader.Hurry()
		} else if err != nil {
			return err
		}
	}
	return cmp.Or(batches.CutNow(ctx), errDone)
}

func (r *rig) poll(ctx context.Context, loader *Loader, table *batch.Table, queue batch.Queue, until time.Time) (err error) {
	const interval = 100 * time.Millisecond
	for next := table.Start.Needs(); err == nil; {
		loaded, from := loader.Loaded(), next
		log, all := r.server.captured()
		for i, c := range log {
			at := fake.LSN(i + 2)
			if at.Less(next) || r.stopAt.Less(at) {
				continue
			}
			writer := table.NewWriter(func(*sqlserver.Row) (time.Time, error) { return c.at, nil })
			err = cmp.Or(err, writer.Add(&sqlserver.Row{Position: lsn.Position{LSN: at, Step: c.operation}, Values: c.row.values()}))
			err = cmp.Or(err, queue(ctx, func(ctx context.Context, batches *batch.Batcher) error {
				if err := batches.AddChange(ctx, writer.Messages[0]); err != nil {
					return err
				}
				return batches.Complete(ctx, at, checkpoint.Mark{Position: lsn.After(at), Committed: c.at}, true)
			}))
			next = at.Next()
		}
		switch {
		case err != nil:
		case !loaded:
			err = loader.PlanChunks(ctx, queue, next, next.Prev(), next == from, time.After(interval))
		case all && next == from && time.Now().After(until):
			err = errDone
		default:
			time.Sleep(interval)
		}
	}
	return err
}

func (r *rig) copied() (rows []row) {
	for _, h := range r.replica.rows {
		rows = append(rows, h.row)
	}
	return rows
}
