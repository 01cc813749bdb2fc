package capture

import (
	"context"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"
	"golang.org/x/time/rate"

	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/checkpoint"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/format"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/keyrange"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/lsn"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/sqlserver"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/stop"
)

// A chunk's read starts after the changes up to some LSN were committed, and its
// rows go out behind those changes and ahead of all later ones. So a chunk is at
// least as new as what came before it, whatever it misses follows, and consumers
// converge without a lock or a snapshot transaction.

const progressInterval = 10 * time.Second

// snapshots loads the tables of a session that have an unfinished snapshot.
type snapshots struct {
	*session
	loads      []*load
	unfinished atomic.Int64
	// ready has the work that waits for a place among the planner's steps.
	ready   chan readyChunk
	limiter *rate.Limiter

	mu sync.Mutex
	// todo has the ranges that are not cut into chunks yet.
	todo []pendingRange
	wake chan struct{}
}

// readyChunk starts a read, if it has not happened yet, and returns the step that delivers it.
// The steps before it cover every change up to `at`, and the server has captured `reached`.
type readyChunk func(ctx context.Context, at, reached lsn.LSN) step

// load is one table's snapshot.
type load struct {
	table    *table
	source   *sqlserver.Source
	encoder  *format.Table
	found    *checkpoint.Snapshot
	rowBytes rowSize

	// These are for the progress log.
	total           int64
	began, reported time.Time
}

func newSnapshot(epoch uint16, position lsn.Position, source *sqlserver.Source) *checkpoint.Snapshot {
	return &checkpoint.Snapshot{Began: position.Needs().Prev(), Epoch: epoch, Key: keyNames(source), Remaining: []*keyrange.Range{{}}}
}

func keyNames(source *sqlserver.Source) []string {
	if len(source.KeyColumns) == 0 {
		return nil
	}
	return source.Key
}

func (s *session) setUpSnapshots(ctx context.Context, state *checkpoint.State) error {
	s.snapshots = &snapshots{session: s, ready: make(chan readyChunk, s.config.Connections), wake: make(chan struct{}, 1)}
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(s.config.Connections)
	for _, t := range s.tables {
		entry := &state.Tables[t.entry]
		if entry.Snapshot == nil {
			continue
		}
		l := &load{table: t, found: entry.Snapshot, began: time.Now(), reported: time.Now()}
		s.snapshots.loads = append(s.snapshots.loads, l)
		group.Go(func() error { return s.describeLoad(ctx, l, state.Epoch) })
	}
	if err := group.Wait(); err != nil || len(s.snapshots.loads) == 0 {
		return err
	}

	if s.stopAt = s.config.StopAt; s.stopAt != (Bound{}) && !s.stopAt.Latest {
		return stop.Faultf("%s has an unfinished snapshot, whose rows are newer than stop_at. Set stop_at to latest or never until it is loaded.",
			s.snapshots.loads[0].encoder.Info)
	}
	s.snapshots.unfinished.Store(int64(len(s.snapshots.loads)))
	return nil
}

func (s *session) describeLoad(ctx context.Context, l *load, epoch uint16) (err error) {
	for _, column := range l.table.source.KeyColumns {
		if column.Base == "sql_variant" {
			return stop.Faultf("%s cannot be snapshotted: its key column %s is a sql_variant. Create its capture instance with another @index_name, "+
				"or read it in a pipeline without snapshots.", l.table.source.QuotedTable(), column.Name)
		}
	}
	// The table has its own description, since a type change reaches it before the change table.
	if l.source, err = s.client.DescribeTable(ctx, l.table.source); err != nil {
		return err
	}
	if l.encoder, err = s.newEncoder(l.source, epoch, l.found); err != nil {
		return err
	}
	l.total, err = s.client.CountRows(ctx, l.source)
	return err
}

func (s *snapshots) done() bool { return s.unfinished.Load() == 0 }

// start sets the workers going that fill s.ready.
func (s *snapshots) start(ctx context.Context) {
	s.limiter = rate.NewLimiter(rate.Inf, 0)
	if s.config.SnapshotRate > 0 {
		s.limiter = rate.NewLimiter(rate.Limit(s.config.SnapshotRate), s.mostChunkRows())
	}
	var keyless []*load
	for _, l := range s.loads {
		s.log.Infof("%s: snapshot starts at row %d of about %d.", l.encoder.Info, l.found.Rows, l.total)
		s.reportProgress(l, l.found.Rows)
		if len(l.found.Key) == 0 {
			keyless = append(keyless, l)
			continue
		}
		for _, remaining := range l.found.Remaining {
			s.todo = append(s.todo, pendingRange{load: l, rows: remaining})
		}
	}
	if len(s.todo) > 0 {
		s.workers.Go(func() { s.fail(ctx, s.cutChunks(ctx)) })
	}
	s.workers.Go(func() {
		for _, l := range keyless {
			if err := s.readInOnePass(ctx, l); err != nil {
				s.fail(ctx, err)
				return
			}
		}
	})
}

func (s *snapshots) offer(ctx context.Context, chunk readyChunk) error {
	select {
	case s.ready <- chunk:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

func (s *snapshots) fail(ctx context.Context, err error) {
	_ = s.offer(ctx, func(context.Context, lsn.LSN, lsn.LSN) step {
		return func(context.Context, *batcher) error { return err }
	})
}

// planChunks queues a round of chunks. If the stream is idle, it goes on until the next poll is due.
func (p *planner) planChunks(ctx context.Context, reached lsn.LSN, idle bool) error {
	poll := time.After(p.config.PollInterval)
	for queued := 0; idle || queued < p.config.Connections && len(p.snapshots.ready) > 0; queued++ {
		select {
		case chunk := <-p.snapshots.ready:
			if err := p.queue(ctx, chunk(ctx, p.next.Prev(), reached)); err != nil {
				return err
			}
		case <-poll:
			return nil
		case <-ctx.Done():
			return ctx.Err()
		}
	}
	return nil
}

// deliver adds rows that were read, and replaces `done` with `rest` among the remaining ranges.
func (s *snapshots) deliver(ctx context.Context, batches *batcher, l *load, messages []format.Message, done *keyrange.Range, rest []*keyrange.Range) error {
	if err := batches.addLoose(ctx, messages...); err != nil {
		return err
	}
	progress := *batches.entry(l.table).Snapshot
	progress.Rows += int64(len(messages))
	if i := slices.Index(progress.Remaining, done); i >= 0 {
		progress.Remaining = slices.Replace(slices.Clone(progress.Remaining), i, i+1, rest...)
	}
	if len(progress.Remaining) == 0 {
		return s.finish(ctx, batches, l, progress)
	}
	batches.entry(l.table).Snapshot = &progress
	s.reportProgress(l, progress.Rows)
	return batches.advance(ctx, checkpoint.Mark{}, false)
}

func (s *snapshots) finish(ctx context.Context, batches *batcher, l *load, progress checkpoint.Snapshot) error {
	db, err := s.client.Database(ctx)
	if err != nil {
		return err
	}
	end := lsn.After(l.lsnAt(s.completed.Load().Prev()))
	if err := batches.addLoose(ctx, l.encoder.SnapshotEnd(end, lsn.Snapshot(progress.Began, 0), progress.Epoch)); err != nil {
		return err
	}
	entry := batches.entry(l.table)
	entry.Snapshot, entry.AheadUntil = nil, db.Now
	s.unfinished.Add(-1)
	s.metrics.SnapshotProgress(l.encoder.Info.String(), 1)
	s.log.Infof("%s: snapshot read, %d rows.", l.encoder.Info, progress.Rows)
	return batches.advance(ctx, checkpoint.Mark{}, true)
}

// lsnAt returns the LSN for rows that go out behind the changes up to `at`. The table may be ahead of that.
func (l *load) lsnAt(at lsn.LSN) lsn.LSN { return lsn.Max(at, l.table.start.Needs().Prev()) }

func (s *snapshots) reportProgress(l *load, rows int64) {
	// The total is an estimate, so only finish says 100%.
	total := max(l.total, rows+1)
	s.metrics.SnapshotProgress(l.encoder.Info.String(), float64(rows)/float64(total))
	if time.Since(l.reported) < progressInterval {
		return
	}
	l.reported = time.Now()
	perSecond := float64(rows-l.found.Rows) / time.Since(l.began).Seconds()
	left := "unknown"
	if perSecond > 0 {
		left = (time.Duration(float64(total-rows)/perSecond) * time.Second).String()
	}
	s.log.Infof("%s: snapshot at %d of about %d rows (%d%%), %.0f rows/s, time left %s.", l.encoder.Info, rows, total, 100*rows/total, perSecond, left)
}
