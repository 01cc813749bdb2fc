package snapshot

import (
	"context"
	"math"
	"slices"
	"sync/atomic"
	"time"

	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/batch"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/checkpoint"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/format"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/keyrange"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/lsn"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/sqlserver"
)

const (
	progressInterval = 10 * time.Second
	// hiddenTries is how often rows must seem hidden. The server's own count can be off for a moment while rows come and go.
	hiddenTries = 3
	// mostEndBatches is about how many batches are cut only because a table has ended.
	mostEndBatches = 50
)

// load is one table's snapshot.
type load struct {
	table *batch.Table
	// source reads the rows to send, which are those of `whole` unless a condition picks some.
	whole, source *sqlserver.Source
	// encoder is made at first use, since thousands of loads may wait for their turn.
	encoder func() *format.Table
	// found is the progress when the load began. It is nil for a recount or a repair.
	found   *checkpoint.Snapshot
	rowSize *batch.RowSize
	// total is the server's count of rows when the load began.
	total int64
	// dropped tells that the load has been replaced or given up, so that its reads no longer count.
	dropped atomic.Bool

	// These are for the progress log. Once reading has started, only tasks use them.
	began, reported time.Time
}

// lsnAt returns the LSN for rows that go out behind the changes up to `at`. The table may be ahead of that.
func lsnAt(t *batch.Table, at lsn.LSN) lsn.LSN { return t.Needs(at.Next()).Prev() }

func (s *Loader) announce(l *load) {
	l.began, l.reported = time.Now(), time.Now()
	s.config.Log.Infof("%s: snapshot starts at row %d of about %d.", l.table.Encoder.Info, l.found.Rows, l.total)
	s.report(l, l.found.Rows)
}

// add adds rows that were read, and replaces `done` with `rest` among the remaining ranges.
func (s *Loader) add(ctx context.Context, batches *batch.Batcher, l *load, messages []format.Message, done *keyrange.Range, rest []*keyrange.Range) error {
	if l.dropped.Load() {
		return nil
	}
	progress := *batches.Entry(l.table).Snapshot
	if i := slices.Index(progress.Remaining, done); i >= 0 {
		progress.Remaining = slices.Replace(slices.Clone(progress.Remaining), i, i+1, rest...)
	}
	s.markEnds(l, messages, progress)
	if err := batches.Add(ctx, messages...); err != nil {
		return err
	}
	progress.Rows += int64(len(messages))
	if len(progress.Remaining) == 0 {
		return l.table.SnapshotError(s.finish(ctx, batches, l, progress))
	}
	batches.SetSnapshot(l.table, progress)
	s.report(l, progress.Rows)
	return batches.CutIfDue(ctx, false)
}

func (s *Loader) finish(ctx context.Context, batches *batch.Batcher, l *load, progress checkpoint.Snapshot) error {
	db, err := s.config.Server.Database(ctx)
	if err != nil {
		return err
	}
	at := lsnAt(l.table, batches.Next().Prev())
	if progress.Where == "" {
		if err := s.addEnd(ctx, batches, l, progress, at); err != nil {
			return err
		}
	}
	if len(progress.Then) > 0 {
		if err := s.begin(ctx, batches, l.table, l.whole, progress.Then[0], progress.Then[1:]); err != nil {
			return err
		}
	} else {
		batches.FinishSnapshot(l.table, at, db.Now)
		delete(s.loading, l.table)
		s.unfinished.Store(int64(len(s.loading)))
		s.config.Progress(l.table.Encoder.Info.String(), 1)
	}
	s.config.Log.Infof("%s: snapshot read, %d rows.", l.table.Encoder.Info, progress.Rows)
	if len(s.loading) == 0 {
		// Whoever waits for the copy should not also wait for batch.wait.
		return batches.CutNow(ctx)
	}
	// Each batch has a copy of the whole checkpoint, so a batch for each of 10,000 small tables would cost far more than their rows.
	if tablesPerBatch := 1 + len(s.config.Tables)/mostEndBatches; len(s.loading)%tablesPerBatch != 0 {
		return nil
	}
	return batches.CutIfDue(ctx, true)
}

// addEnd adds the notice by which a copy deletes every row that the snapshot lacked, unless the login cannot see them all.
func (s *Loader) addEnd(ctx context.Context, batches *batch.Batcher, l *load, progress checkpoint.Snapshot, at lsn.LSN) error {
	hidden, err := s.hiddenRows(ctx, l, progress.Rows)
	if err != nil {
		return err
	}
	if hidden > 0 {
		s.config.Log.Warnf("%s: row-level security hides about %d rows from %s, so the snapshot lacks them. No snapshot_end is sent, and a copy keeps its old rows. "+
			"Exempt that user in the policy's predicate, and reload the table.", l.table.Encoder.Info, hidden, sqlserver.QuoteName(l.source.Database.User))
		return nil
	}
	return batches.Add(ctx, l.encoder().SnapshotEnd(lsn.After(at), progress.Start(), progress.Epoch))
}

// failed returns the task for a load whose read has failed. A condition that a person gave must not stop the stream, as by a division by zero.
func (s *Loader) failed(l *load, err error) batch.Task {
	return func(ctx context.Context, batches *batch.Batcher) error {
		if l.dropped.Load() {
			return nil
		}
		if l.found.Where == "" || !isRequestsFault(err) {
			return l.table.SnapshotError(err)
		}
		s.config.Log.Warnf("%v. The reload of the rows that --where picks is given up.", err)
		l.dropped.Store(true)
		return l.table.SnapshotError(s.finish(ctx, batches, l, *batches.Entry(l.table).Snapshot))
	}
}

// hiddenRows finds out whether the snapshot was filtered. The catalog hides a policy
// from a least-privilege login, but its count of the table's rows includes those that the policy hides.
func (s *Loader) hiddenRows(ctx context.Context, l *load, read int64) (int64, error) {
	total, err := s.config.Server.CountRows(ctx, l.source)
	if err != nil {
		return 0, err
	}
	// Counting takes a scan, so it is left out where the rows that were read explain the server's counts.
	// One count would not do: five rows that are inserted or deleted meanwhile can make up for five that are hidden.
	explained := read >= l.total && read == total
	if explained && !l.source.Traits.RowSecurity {
		return 0, nil
	}
	least := int64(math.MaxInt64)
	for range hiddenTries {
		hidden, err := s.config.Server.CountHidden(ctx, l.source)
		if err != nil || hidden <= 0 {
			return 0, err
		}
		least = min(least, hidden)
	}
	return least, nil
}

func (s *Loader) report(l *load, rows int64) {
	// The total is an estimate, so only finish says 100%.
	total := max(l.total, rows+1)
	s.config.Progress(l.table.Encoder.Info.String(), float64(rows)/float64(total))
	if time.Since(l.reported) < progressInterval {
		return
	}
	l.reported = time.Now()
	perSecond := float64(rows-l.found.Rows) / time.Since(l.began).Seconds()
	left := "unknown"
	if perSecond > 0 {
		left = (time.Duration(float64(total-rows)/perSecond) * time.Second).String()
	}
	s.config.Log.Infof("%s: snapshot at %d of about %d rows (%d%%), %.0f rows/s, time left %s.", l.table.Encoder.Info, rows, total, 100*rows/total, perSecond, left)
}
