package snapshot

import (
	"cmp"
	"context"
	"database/sql/driver"
	"errors"
	"slices"
	"time"

	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/batch"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/checkpoint"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/lsn"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/resume"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/retry"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/sqlserver"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/stop"
)

// requestInterval is how often the cache is asked for a new request.
const requestInterval, slowRequestInterval = 500 * time.Millisecond, 3 * time.Second

// serveRequests carries out the commands' requests, in order. `next` is the Batcher's Next.
func (s *Loader) serveRequests(ctx context.Context, next func() lsn.LSN) error {
	interval := requestInterval
	if s.config.OneOfMany {
		interval = slowRequestInterval
	}
	for taken := s.config.State.Requests; ; {
		requests, err := s.config.Requests(ctx, taken)
		// A cache that is down is reported by whoever writes the checkpoint. One file can be unreadable by itself, as after a command under sudo.
		reported := errors.Is(err, checkpoint.ErrUnreachable) || ctx.Err() != nil
		if err != nil && !reported {
			s.config.Once.Warnf("A request of reload or verify --repair cannot be read from the cache, so it and all later ones wait: %v", err)
		}
		for _, request := range requests {
			task, err := s.prepare(ctx, request, next)
			if err == nil {
				err = s.takeRequest(ctx, request, task)
			}
			if err != nil {
				return err
			}
			taken = request.Number
		}
		if err := retry.Sleep(ctx, interval); err != nil {
			return err
		}
	}
}

// takeRequest runs a request's task, again and again while a writer's lock is in its way, and counts it in the checkpoint.
func (s *Loader) takeRequest(ctx context.Context, request checkpoint.Request, task batch.Task) error {
	return retry.Loop{Longest: lockPause}.Run(ctx, func(func()) error {
		outcome := make(chan error, 1)
		err := s.run(ctx, func(ctx context.Context, batches *batch.Batcher) error {
			err := task(ctx, batches)
			if isRequestsFault(err) {
				s.config.Log.Warnf("%v. The request to send its rows again is dropped.", err)
				err = nil
			}
			outcome <- err
			if sqlserver.Blocked(err) {
				s.config.Once.Infof("%s.%s: a writer's lock is in a repair's way. It is tried again.", request.Schema, request.Name)
				return nil
			}
			if err != nil {
				return err
			}
			batches.TakeRequest(request.Number)
			s.taken.Store(int64(request.Number))
			// A command waits for this, and should not also wait for batch.wait.
			return batches.CutNow(ctx)
		})
		if err == nil {
			err = <-outcome
		}
		if sqlserver.Blocked(err) {
			return err
		}
		return retry.Final(err)
	})
}

// isRequestsFault tells the errors that must not stop the stream, since they come from what a person asked for.
func isRequestsFault(err error) bool {
	return stop.Is(err) || sqlserver.Refused(err) || errors.Is(err, sqlserver.ErrNotAKey)
}

// prepare does the waiting and asking that a request needs, and returns the task that carries it out.
func (s *Loader) prepare(ctx context.Context, request checkpoint.Request, next func() lsn.LSN) (batch.Task, error) {
	drop := func(reason string) batch.Task {
		s.config.Log.Warnf("A request to send rows of %s.%s again is dropped: %s", request.Schema, request.Name, reason)
		return func(context.Context, *batch.Batcher) error { return nil }
	}
	i := slices.IndexFunc(s.config.Tables, func(t *batch.Table) bool { return request.IsFor(s.config.State.Tables[t.Entry].Identity) })
	if i < 0 {
		return drop("that table is not being read."), nil
	}
	t := s.config.Tables[i]
	keyless := len(t.Source.KeyColumns) == 0
	if keyless && !request.IsWhole() && !s.canRecount() {
		return drop("without a key, only the envelope format can replace some of its rows."), nil
	}
	source, err := s.describeRows(ctx, t)
	if stop.Is(err) {
		return drop(err.Error()), nil
	}
	if err != nil {
		return nil, t.SnapshotError(err)
	}

	// Its rows must lie behind all that an earlier session may have sent.
	wait := s.config.Head
	if keyless {
		// The changes that are being read already lack what a recount needs to know of them.
		t.IdentifyRows()
		if wait, err = s.config.Newest(ctx); err != nil {
			return nil, err
		}
	}
	for !wait.Less(next()) {
		if err := retry.Sleep(ctx, lookInterval); err != nil {
			return nil, err
		}
	}

	return func(ctx context.Context, batches *batch.Batcher) error {
		switch {
		case keyless && !request.IsWhole():
			return s.recountSome(ctx, batches, t, source, request)
		case len(request.Rows) > 0:
			return s.repair(ctx, batches, t, source, request.Rows)
		}
		return s.reload(ctx, batches, t, source, request.Where)
	}, nil
}

// reload starts a snapshot of a table, or of the rows that a condition picks. It replaces one that it makes needless.
func (s *Loader) reload(ctx context.Context, batches *batch.Batcher, t *batch.Table, source *sqlserver.Source, where string) error {
	if running := batches.Entry(t).Snapshot; running != nil && where != "" {
		// The rows that it has sent already may be the ones that are asked for.
		progress := *running
		progress.Then = append(slices.Clone(progress.Then), where)
		batches.SetSnapshot(t, progress)
		return nil
	}
	return s.begin(ctx, batches, t, source, where, nil)
}

// begin is for a table that has no snapshot under way, or whose snapshot is to be replaced.
func (s *Loader) begin(ctx context.Context, batches *batch.Batcher, t *batch.Table, source *sqlserver.Source, where string, then []string) error {
	db, err := s.config.Server.Database(ctx)
	if err != nil {
		return err
	}
	found := resume.NewSnapshot(source, lsnAt(t, batches.Next().Prev()), s.config.State.Epoch, db.Now)
	found.Where, found.Then = where, then
	l, err := s.newLoad(ctx, t, source, found)
	if err != nil {
		return t.SnapshotError(err)
	}
	batches.BeginSnapshot(t, *found)
	s.start(batches, l, db.Now)
	return nil
}

// repair sends a read for each key that the table has, and a delete for each that it lacks.
// Like a chunk, the rows are read after the changes before them were committed. They are few, so the stream can wait.
func (s *Loader) repair(ctx context.Context, batches *batch.Batcher, t *batch.Table, source *sqlserver.Source, keys []string) error {
	l, began, err := s.loadOfSomeRows(ctx, t, source)
	if err != nil {
		return err
	}
	at := lsnAt(t, batches.Next().Prev())
	position := lsn.Snapshot(at, uint64(began.UnixNano()))
	reads, deletes := l.encoder().NewWriter(nil), l.encoder().NewWriter(nil)
	exists := map[string]bool{}
	err = s.config.Server.ReadKeys(ctx, l.source, keys, s.reached(batches.Next()), func(values []driver.Value) error {
		key, err := l.encoder().AppendKey(nil, values, at)
		if err != nil || exists[string(key)] {
			return err
		}
		exists[string(key)] = true
		return reads.AddRead(values, position)
	})
	for _, key := range keys {
		if !exists[key] {
			err = cmp.Or(err, deletes.AddDeleteKey(key, position))
		}
	}
	if err != nil {
		return t.SnapshotError(err)
	}
	db, err := s.config.Server.Database(ctx)
	if err != nil {
		return err
	}
	// Deletes go first: a copy that takes 'a' and 'A' for one key must end with the row that exists.
	if err := batches.Add(ctx, slices.Concat(deletes.Messages, reads.Messages)...); err != nil {
		return err
	}
	batches.RecordReads(t, at, db.Now)
	s.config.Log.Infof("%s: repair sends %d rows and %d deletes.", l.table.Encoder.Info, len(reads.Messages), len(deletes.Messages))
	return nil
}

// recountSome has some rows of a table without a key counted again.
func (s *Loader) recountSome(ctx context.Context, batches *batch.Batcher, t *batch.Table, source *sqlserver.Source, request checkpoint.Request) error {
	k := s.keyless.of(t)
	if k == nil || !k.isWatched() {
		l, now, err := s.loadOfSomeRows(ctx, t, source)
		if err != nil {
			return err
		}
		s.start(batches, l, now)
		k = s.keyless.of(t)
	}
	k.recount.ask(request.Rows, request.Where)
	batches.SetRecounting(t, true)
	return nil
}

// loadOfSomeRows returns a load that is no snapshot, and the server's time, by which its positions are numbered.
func (s *Loader) loadOfSomeRows(ctx context.Context, t *batch.Table, source *sqlserver.Source) (*load, time.Time, error) {
	l, err := s.newLoad(ctx, t, source, nil)
	if err != nil {
		return nil, time.Time{}, t.SnapshotError(err)
	}
	db, err := s.config.Server.Database(ctx)
	return l, db.Now, err
}
