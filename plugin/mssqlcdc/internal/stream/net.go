package stream

import (
	"context"
	"time"

	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/batch"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/checkpoint"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/format"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/lsn"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/sqlserver"
)

// orderSlack covers commit times that are not quite in the order of their LSNs.
const orderSlack = time.Second

// NetRanges plans the reading of net changes. The user docs call a net range a window.
type NetRanges struct {
	config   Config
	interval time.Duration
	// open are the bounds of the ranges that earlier sessions may have sent in part.
	open []lsn.LSN
	last time.Time
}

// NewNetRanges returns the Planner of the net modes, which leaves `interval` between two ranges.
func NewNetRanges(config Config, interval time.Duration, open []lsn.LSN) *NetRanges {
	return &NetRanges{config: config, interval: interval, open: open}
}

// netRange is the LSNs that one call of each table's net function covers.
type netRange struct {
	from, to lsn.LSN
	// end is where every table stands once the range is sent.
	end    checkpoint.Mark
	tables []*batch.Table
}

// Plan implements Planner.
func (n *NetRanges) Plan(ctx context.Context, from, to lsn.LSN, final bool) (lsn.LSN, error) {
	for !to.Less(from) {
		end, repeated := n.openBound(from, to)
		if !repeated && !final && time.Since(n.last) < n.interval {
			break
		}
		busy, err := n.config.busyAmong(ctx, n.config.Tables, from, end)
		if err != nil {
			return from, err
		}
		commits, err := n.config.Timeline.UpTo(ctx, end)
		if err != nil {
			return from, err
		}
		next := netRange{from: from, to: end, end: checkpoint.After(commits[end]), tables: busy}
		send := func(ctx context.Context, batches *batch.Batcher) error { return n.send(ctx, batches, next) }
		if err := n.config.Queue(ctx, send); err != nil {
			return from, err
		}
		from = end.Next()
		if len(busy) > 0 {
			n.last = time.Now()
		}
	}
	return from, nil
}

// openBound returns the bound of a range that was sent in part, or else `to`. Such a range is repeated
// exactly: a wider one could fold an insert that was delivered and a later delete into nothing.
func (n *NetRanges) openBound(from, to lsn.LSN) (bound lsn.LSN, repeated bool) {
	for _, bound := range n.open {
		if !bound.Less(from) && !to.Less(bound) {
			return bound, true
		}
	}
	return to, false
}

// send sends a range, table by table.
func (n *NetRanges) send(ctx context.Context, batches *batch.Batcher, r netRange) error {
	if len(r.tables) > 0 {
		if err := batches.OpenRange(ctx, r.to, r.end.Committed); err != nil {
			return err
		}
	}
	for _, t := range r.tables {
		if err := n.sendTable(ctx, batches, t, r); err != nil {
			return t.ChangesError(err)
		}
		batches.CompleteTable(t, r.end)
	}
	return batches.Complete(ctx, r.to, r.end, true)
}

func (n *NetRanges) sendTable(ctx context.Context, batches *batch.Batcher, t *batch.Table, r netRange) error {
	timeOf := func(row *sqlserver.Row) (time.Time, error) {
		commit, err := n.config.Timeline.Point(ctx, sqlserver.Commit{LSN: row.Position.LSN, Clock: row.Clock})
		return commit.Time, err
	}
	rows := &unpagedRead{
		server: n.config.Server, table: t, from: t.Needs(r.from), to: r.to, writer: t.NewWriter(timeOf),
		add: func(ctx context.Context, message format.Message) error { return batches.Add(ctx, message) },
	}
	err := n.config.Server.ReadNet(ctx, t.Source, rows.from, r.to, mayBeAhead(batches.Entry(t)), func(row *sqlserver.Row) error {
		if err := rows.writer.AddNet(row); err != nil {
			return err
		}
		return rows.releaseIfFull(ctx)
	})
	if err != nil {
		return err
	}
	return rows.release(ctx)
}

// mayBeAhead reports whether consumers can hold rows that are newer than the entry's position, as a snapshot's are.
// The net function says nothing of a key that came and went, so they would keep it.
func mayBeAhead(entry checkpoint.Table) bool {
	if entry.Snapshot != nil {
		return true
	}
	return !entry.AheadUntil.IsZero() && entry.Committed.Before(entry.AheadUntil.Add(orderSlack))
}
