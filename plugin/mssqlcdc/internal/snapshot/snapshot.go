// Package snapshot sends the rows that tables hold, between their changes.
//
// A chunk's read starts after the changes up to some LSN were committed, and its
// rows go out behind those changes and ahead of all later ones. So a chunk is at
// least as new as what came before it, whatever it misses follows, and consumers
// converge without a lock or a snapshot transaction. That needs a key, by which a
// row that comes twice replaces itself. keyless.go has the way for other tables.
package snapshot

import (
	"context"
	"database/sql/driver"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"
	"golang.org/x/time/rate"

	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/change"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/batch"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/checkpoint"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/format"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/keyrange"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/logging"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/lsn"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/resume"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/sqlserver"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/stop"
)

// Server has the queries on source tables. See sqlserver.Client.
type Server interface {
	Database(ctx context.Context) (sqlserver.Database, error)
	DescribeTable(ctx context.Context, changes *sqlserver.Source) (*sqlserver.Source, error)
	CountRows(ctx context.Context, s *sqlserver.Source) (int64, error)
	CountHidden(ctx context.Context, s *sqlserver.Source) (int64, error)
	Boundary(ctx context.Context, s *sqlserver.Source, within *keyrange.Range, skip int, fromHigh bool) (value string, found bool, err error)
	ReadRange(ctx context.Context, s *sqlserver.Source, within *keyrange.Range, reached lsn.LSN, visit func([]driver.Value) error) error
	ReadKeys(ctx context.Context, s *sqlserver.Source, keys []string, reached lsn.LSN, visit func([]driver.Value) error) error
	ReadAll(ctx context.Context, s *sqlserver.Source, reached lsn.LSN, visit func([]driver.Value) error) error
}

// Config is what a Loader works with.
type Config struct {
	Server Server
	Tables []*batch.Table
	// State has the tables' entries, with their unfinished snapshots.
	State  checkpoint.State
	Format format.Options
	// Head is the newest commit, and Now the server's time, when the session began.
	Head lsn.LSN
	Now  time.Time
	// Newest returns how far capture has got by now.
	Newest func(context.Context) (lsn.LSN, error)
	// OneOfMany tells that the input has other databases, so that each asks for requests less often.
	OneOfMany bool
	// Requests returns the commands' requests behind the first `taken`. Waiting is the number of the last one that there was when the session began.
	Requests    func(ctx context.Context, taken int) ([]checkpoint.Request, error)
	Waiting     int
	Connections int
	// RowsPerSecond is 0 for no limit.
	RowsPerSecond int
	Sizes         batch.RowSizes
	// Go starts a goroutine, which the session waits for before it ends.
	Go        func(func())
	Log, Once logging.Logger
	// Progress is told what fraction of a table has been read.
	Progress func(table string, fraction float64)
}

// Loader loads the tables of one session that have an unfinished snapshot, and those that a command asks for.
type Loader struct {
	config  Config
	limiter *rate.Limiter
	// found are the loads that the session starts with.
	found []*load
	// after is the LSN up to which all changes must be sent before any chunk.
	// A change that came later would take its row below the snapshot's start, and have it swept.
	after lsn.LSN

	// firstIsDue tells that the next row to be added is the first of the whole snapshot. Once the session runs, only tasks use it.
	firstIsDue bool
	// firstNext is the Batcher's Next when the session began.
	firstNext lsn.LSN

	// loading has the snapshots under way. Once the session runs, only tasks use it, and they keep its length in unfinished.
	loading    map[*batch.Table]*load
	unfinished atomic.Int64
	// taken is the number of the last request that has been taken.
	taken   atomic.Int64
	hurried atomic.Bool

	ranges  *rangeQueue
	keyless *keylessList
	// chunks wait for the poller to give them a place among the changes.
	chunks chan readyChunk
	tasks  chan batch.Task
}

// New describes the tables that are to be loaded.
func New(ctx context.Context, config Config) (*Loader, error) {
	s := &Loader{
		config: config, limiter: rate.NewLimiter(rate.Inf, 0), loading: map[*batch.Table]*load{}, ranges: newRangeQueue(), keyless: newKeylessList(),
		chunks: make(chan readyChunk, config.Connections), tasks: make(chan batch.Task),
	}
	if config.RowsPerSecond > 0 {
		s.limiter = rate.NewLimiter(rate.Limit(config.RowsPerSecond), s.mostChunkRows())
	}
	s.taken.Store(int64(config.State.Requests))

	var tables []*batch.Table
	for _, t := range config.Tables {
		entry := config.State.Tables[t.Entry]
		if entry.Snapshot != nil || s.mayNeedRecount(t, entry) {
			tables = append(tables, t)
		}
		if entry.Snapshot != nil {
			s.unfinished.Add(1)
		}
		if entry.Snapshot != nil && !entry.Snapshot.Began.Less(t.Start.Needs()) {
			s.after = lsn.Max(s.after, entry.Snapshot.Began)
		}
	}
	s.found = make([]*load, len(tables))
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(sqlserver.AtOnce(config.Connections, len(tables)))
	for i, t := range tables {
		group.Go(func() error {
			source, err := s.describeRows(ctx, t)
			if err == nil {
				s.found[i], err = s.newLoad(ctx, t, source, config.State.Tables[t.Entry].Snapshot)
			}
			return t.SnapshotError(err)
		})
	}
	return s, group.Wait()
}

// Describe returns the Source that reads a table's rows, or says why they cannot be.
// The table has its own description, since a type change reaches it before the change table.
func Describe(ctx context.Context, server Server, changes *sqlserver.Source) (*sqlserver.Source, error) {
	for _, column := range changes.KeyColumns {
		if column.Kind() == change.KindVariant {
			return nil, stop.Faultf("%s cannot be snapshotted: its key column %s is a sql_variant. Create its capture instance with another @index_name, "+
				"or read it in a pipeline without snapshots.", changes.QuotedTable(), column.Name)
		}
	}
	return server.DescribeTable(ctx, changes)
}

func (s *Loader) describeRows(ctx context.Context, t *batch.Table) (*sqlserver.Source, error) {
	source, err := Describe(ctx, s.config.Server, t.Source)
	if err == nil && len(source.KeyColumns) != len(t.Source.KeyColumns) {
		return nil, sqlserver.ErrSchemaChanged
	}
	return source, err
}

// newLoad is given no snapshot for rows that are read on their own, by a recount or a repair.
func (s *Loader) newLoad(ctx context.Context, t *batch.Table, source *sqlserver.Source, found *checkpoint.Snapshot) (_ *load, err error) {
	l := &load{table: t, whole: source, source: source, found: found}
	options := s.config.Format
	options.Stream = resume.Stream(t.Encoder.Info.Stream, checkpoint.Table{Snapshot: found, Replay: t.Encoder.Info.Stream.Replay})
	switch {
	case found == nil:
	case found.Where != "":
		l.source = source.Where(found.Where)
	default:
		options.Stream.Pass = string(found.Start().Append(nil, found.Epoch))
	}
	// A type without a JSON form is refused now, and not when the table's turn comes.
	if _, err := format.NewTable(l.source, s.config.State.Epoch, options); err != nil {
		return nil, err
	}
	l.encoder = sync.OnceValue(func() *format.Table {
		encoder, _ := format.NewTable(l.source, s.config.State.Epoch, options) // it has just worked
		return encoder
	})
	if found != nil {
		l.total, err = s.config.Server.CountRows(ctx, l.source)
	}
	return l, err
}

// Start sets the reading going. It must be called before any change is read.
func (s *Loader) Start(ctx context.Context, batches *batch.Batcher) {
	s.sortForMarkers()
	for _, l := range s.found {
		s.start(batches, l, s.config.Now)
	}
	s.firstIsDue = s.startsAfresh()
	s.found, s.firstNext = nil, batches.Next()
	s.config.Go(func() { s.fail(ctx, s.cutChunks(ctx)) })
	s.config.Go(func() { s.fail(ctx, s.loadKeyless(ctx, batches.Next)) })
	s.config.Go(func() { s.fail(ctx, s.serveRequests(ctx, batches.Next)) })
}

// start hands a load to the goroutine that reads its kind of table, in place of any that the table has. now is the server's time.
func (s *Loader) start(batches *batch.Batcher, l *load, now time.Time) {
	l.rowSize = s.config.Sizes.Of(l.source)
	if l.found != nil {
		if replaced := s.loading[l.table]; replaced != nil {
			replaced.dropped.Store(true)
		}
		s.loading[l.table] = l
		s.unfinished.Store(int64(len(s.loading)))
		s.announce(l)
	}
	if len(l.source.KeyColumns) == 0 {
		s.startKeyless(batches, l, now)
		return
	}
	for _, remaining := range l.found.Remaining {
		s.ranges.append(pendingRange{load: l, rows: remaining})
	}
}

// reached returns how far a server must have got for its rows to go out behind the changes below `next`.
// Behind a load balancer, a new connection can lead to a replica that lacks some of those.
func (s *Loader) reached(next lsn.LSN) lsn.LSN {
	if next == s.firstNext {
		return s.config.Head // it may be the start of an instance that capture has not reached
	}
	return lsn.Max(s.config.Head, next.Prev())
}

// Loaded reports whether every snapshot has been added whole, and every request that the session found has been taken. Any goroutine may ask.
func (s *Loader) Loaded() bool {
	// In this order, since taking a request first starts its snapshot.
	return s.taken.Load() >= int64(s.config.Waiting) && s.unfinished.Load() == 0
}

// Tasks has those that may run between any two others.
func (s *Loader) Tasks() <-chan batch.Task { return s.tasks }

// PlanChunks queues a round of chunks behind the changes below `next`, while the server has captured `reached`.
// If the stream is idle, it goes on until the next poll is due. It is for the goroutine that polls.
func (s *Loader) PlanChunks(ctx context.Context, queue batch.Queue, next, reached lsn.LSN, idle bool, pollDue <-chan time.Time) error {
	chunks := s.chunks
	if !s.after.Less(next) {
		chunks = nil
	}
	for queued := 0; idle || queued < s.config.Connections && len(chunks) > 0; queued++ {
		select {
		case chunk := <-chunks:
			if err := queue(ctx, chunk(ctx, next.Prev(), reached)); err != nil {
				return err
			}
		case <-pollDue:
			return nil
		case <-ctx.Done():
			return ctx.Err()
		}
	}
	return nil
}

// run hands a task over, and returns once it has started.
func (s *Loader) run(ctx context.Context, task batch.Task) error {
	select {
	case s.tasks <- task:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

// fail ends the session, unless that has ended already.
func (s *Loader) fail(ctx context.Context, err error) {
	_ = s.run(ctx, func(context.Context, *batch.Batcher) error { return err })
}
