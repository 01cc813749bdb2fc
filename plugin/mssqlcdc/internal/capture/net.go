package capture

import (
	"context"
	"slices"
	"time"

	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/checkpoint"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/format"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/lsn"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/sqlserver"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/window"
)

// clockSlack covers commit times that are not quite in the order of their LSNs.
const clockSlack = time.Second

// planWindows queues the net windows that are due, up to `to`.
func (p *planner) planWindows(ctx context.Context, to lsn.LSN) error {
	for !to.Less(p.next) {
		// A window that was sent in part is repeated. A wider one could fold an
		// insert that was delivered and a later delete into nothing.
		end := to
		if i := slices.IndexFunc(p.windows, func(bound lsn.LSN) bool { return !bound.Less(p.next) }); i >= 0 && !to.Less(p.windows[i]) {
			end = p.windows[i]
		} else if time.Since(p.lastWindow) < p.config.NetInterval && to != p.lastWanted() {
			return nil
		}

		busy, err := p.busyAmong(ctx, p.tables, end)
		if err != nil {
			return err
		}
		last, err := p.lastCommitUpTo(ctx, p.times, end)
		if err != nil {
			return err
		}
		from := p.next
		if err := p.queue(ctx, func(ctx context.Context, batches *batcher) error {
			return p.sendWindow(ctx, batches, busy, from, end, after(last))
		}); err != nil {
			return err
		}
		if p.next = end.Next(); len(busy) > 0 {
			p.lastWindow = time.Now()
		}
	}
	return nil
}

// windowsRewritten reports whether a restore has changed what the open windows hold, so that they cannot be repeated.
func (s *session) windowsRewritten(ctx context.Context, state checkpoint.State) (bool, error) {
	if state.LastWindowTime.IsZero() || len(state.Windows) == 0 {
		return false, nil
	}
	last, err := s.lastCommitUpTo(ctx, s.newTimer(), state.Windows[len(state.Windows)-1])
	return !last.Time.Equal(state.LastWindowTime), err
}

func (s *session) lastCommitUpTo(ctx context.Context, times *timer, bound lsn.LSN) (window.Point, error) {
	commits, err := s.client.CommitsUpTo(ctx, bound)
	if err != nil {
		return window.Point{}, err
	}
	return times.point(ctx, commits[0])
}

// sendWindow sends a net window, table by table.
func (s *session) sendWindow(ctx context.Context, batches *batcher, tables []*table, from, to lsn.LSN, end checkpoint.Mark) error {
	if len(tables) > 0 {
		if err := s.promise(ctx, batches, to, end.Committed); err != nil {
			return err
		}
	}
	times := s.newTimer()
	timeOf := func(row *sqlserver.Row) (time.Time, error) {
		commit, err := times.point(ctx, sqlserver.Commit{LSN: row.Position.LSN, Clock: row.Clock})
		return commit.Time, err
	}
	for _, t := range tables {
		entry := batches.entry(t)
		ghosts := entry.Snapshot != nil || !entry.AheadUntil.IsZero() && entry.Committed.Before(entry.AheadUntil.Add(clockSlack))
		rows := &trickle{
			session: s, table: t, from: lsn.Max(from, t.start.Needs()), to: to, writer: t.encoder.NewWriter(timeOf),
			add: func(ctx context.Context, message format.Message) error { return batches.addLoose(ctx, message) },
		}
		err := s.client.ReadNet(ctx, t.source, rows.from, to, ghosts, func(row *sqlserver.Row) error {
			if err := rows.writer.AddNet(row); err != nil {
				return err
			}
			return rows.releaseIfFull(ctx)
		})
		if err == nil {
			err = rows.release(ctx)
		}
		if err != nil {
			return err
		}
		batches.entry(t).Advance(end)
	}
	return s.complete(ctx, batches, to, end, true)
}

// promise stores a window's upper bound, which must happen before its first message.
func (s *session) promise(ctx context.Context, batches *batcher, bound lsn.LSN, committed time.Time) error {
	batches.state.AddWindow(bound, committed)
	batches.state.Promises++
	return s.insist(ctx, s.keeper.Promise(ctx, batches.state, bound, committed))
}
