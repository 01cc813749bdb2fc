package verify

import (
	"context"
	"fmt"
	"time"

	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/internal/sink/replica"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/checkpoint"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/format"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/lsn"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/sqlserver"
)

const (
	// capturePause is a little over the capture job's usual pause between two scans.
	capturePause = 6 * time.Second
	// hiddenTries is how often rows must seem hidden. The server's own count can be off for a moment while rows come and go.
	hiddenTries = 3
	// progressRows is how many of the copy's rows lie between two reports of progress.
	progressRows = 4096
)

// pass is one scan of the source, and what it takes to judge it.
type pass struct {
	comparison *comparison
	judge      judge
	judged     *judgement

	// began is the table's entry before the scan, and read how many rows that found of an estimated total.
	began       storedEntry
	read, total int64
	capture     captureWatch
	// readTo is how far changes have been read, and last the position of the last one.
	readTo lsn.LSN
	last   lsn.Position
	at     moment
	// lag says why the reader has not caught up.
	lag string
}

func (p *pass) run(ctx context.Context) error {
	if err := p.scanSource(ctx); err != nil {
		return err
	}
	if err := p.compareWithCopy(ctx); err != nil || p.judged.unproven == 0 {
		return err
	}
	if err := p.awaitCapture(ctx); err != nil || p.judged.unproven == 0 || !p.capture.passed {
		return err
	}
	if err := p.readChanges(ctx, p.capture.head); err != nil {
		return err
	}
	if p.at.due.Less(p.last) {
		// The scan may have seen changes that this state of the copy lacks.
		return p.compareWithCopy(ctx)
	}
	p.at.captured = true
	return p.judgeRows(ctx)
}

func (p *pass) scanSource(ctx context.Context) (err error) {
	c, s := p.comparison, p.comparison.session
	if p.began, p.lag, err = s.awaitReader(ctx, c.identity, isLoaded, c.waiting); err != nil {
		return err
	}
	if p.lag != "" {
		return fmt.Errorf("the table is still being loaded, and %s", p.lag)
	}
	// The checkpoint was read first, so it is not beyond this.
	head, err := s.sight.Timeline.Head(ctx)
	if err != nil {
		return err
	}
	p.at.scanned, c.scanner.head, p.readTo = head.LSN, head.LSN, lsn.Min(p.began.Position.Needs().Prev(), head.LSN)
	if p.total, err = s.client.CountRows(ctx, c.scanner.source); err != nil {
		return err
	}

	began := time.Now()
	err = c.scanner.run(ctx, func(messages []format.Message) error {
		p.read += int64(len(messages))
		c.progress("reading the source", p.read, max(p.total, p.read, 1))
		return c.add(ctx, fromScan, messages, nil)
	})
	if err != nil {
		return err
	}
	db, err := s.client.Database(ctx)
	if err != nil {
		return err
	}
	p.capture = captureWatch{session: s, end: db.Now}
	if err := p.capture.look(ctx); err != nil {
		return err
	}
	if err := p.readChanges(ctx, p.capture.head); err != nil || p.last.LSN.IsZero() {
		return err
	}
	// The table is busy, so some rows will be on their way. A short wait for those spares a second scan of the copy.
	return p.capture.await(ctx, min(time.Since(began), capturePause), c.waiting)
}

func (p *pass) readChanges(ctx context.Context, to lsn.LSN) error {
	c := p.comparison
	from := p.readTo.Next()
	p.readTo = lsn.Max(p.readTo, to)
	return c.changes.read(ctx, from, to, func(messages []format.Message) error {
		if len(messages) == 0 {
			return nil
		}
		p.last = messages[len(messages)-1].Position
		c.waiting("reading the changes")
		return c.add(ctx, fromChanges, messages, p.capture.isAfter)
	})
}

// compareWithCopy waits for the reader to apply all that has been captured, and judges the copy as it is then.
func (p *pass) compareWithCopy(ctx context.Context) (err error) {
	c, s := p.comparison, p.comparison.session
	if err := p.readChanges(ctx, p.capture.head); err != nil {
		return err
	}
	p.at.due, p.at.captured = lsn.After(p.readTo), p.capture.passed
	var entry storedEntry
	caughtUp := func(entry checkpoint.Table) bool { return !entry.Position.Less(p.last) }
	if entry, p.lag, err = s.awaitReader(ctx, c.identity, caughtUp, c.waiting); err != nil {
		return err
	}
	if err := p.scanCopy(ctx, entry); err != nil {
		return err
	}
	if entry, err = s.entryOf(ctx, c.identity); err != nil {
		return err
	}
	if err := p.judgeRows(ctx); err != nil {
		return err
	}
	// Rows that the reader has read from the table itself can be newer than any change that is known here.
	if !entry.follows(p.began) && p.judged.counts != (Counts{}) {
		return errDisturbed
	}
	return nil
}

// scanCopy takes an entry that was loaded before, so that the copy has at least what it says.
func (p *pass) scanCopy(ctx context.Context, entry storedEntry) error {
	c, s := p.comparison, p.comparison.session
	view, err := c.copy.Open(ctx)
	if err != nil {
		return err
	}
	defer view.Close(ctx)
	head, err := s.sight.Timeline.Head(ctx)
	if err != nil {
		return err
	}
	if err := p.readChanges(ctx, head.LSN); err != nil {
		return err
	}

	// Part way through a net window, a copy lacks the earlier changes of the keys that are still to come.
	p.at.applied = entry.Position
	receipt, epoch, known := lsn.ParsePosition(view.Position())
	if known && epoch == entry.epoch && s.in.Policy.Read.Path != sqlserver.Net && p.at.applied.Less(receipt) {
		p.at.applied = receipt
	}
	if p.at.due.Less(p.at.applied) {
		p.at.due = p.at.applied
	}

	c.records[fromCopy].reset()
	var rows int64
	return view.Scan(ctx, func(row replica.Row) error {
		if rows++; rows%progressRows == 0 {
			c.progress("reading the copy", rows, max(p.read, rows))
		}
		var head record
		if row.Foreign {
			head.flags = foreign
		}
		return c.digester.add(&c.records[fromCopy], row, head, true)
	})
}

func (p *pass) judgeRows(ctx context.Context) error {
	c := p.comparison
	c.waiting("comparing")
	if err := p.judge.run(&c.records, p.at, p.judged); err != nil || p.judged.counts.Extra == 0 {
		return err
	}
	hidden, err := p.hidesRows(ctx)
	if !hidden || err != nil {
		return err
	}
	p.judge.hidesRows = true
	return p.judge.run(&c.records, p.at, p.judged)
}

// hidesRows reports whether row-level security has kept rows from the scan. CDC has no such filter, so a copy rightly has them.
func (p *pass) hidesRows(ctx context.Context) (bool, error) {
	source := p.comparison.scanner.source
	if p.read >= p.total && !source.Traits.RowSecurity {
		return false, nil
	}
	for range hiddenTries {
		if hidden, err := p.comparison.session.client.CountHidden(ctx, source); hidden <= 0 || err != nil {
			return false, err
		}
	}
	return true, nil
}

// awaitCapture returns once capture has passed the scan, or the differences are proven without that, or it cannot be told.
func (p *pass) awaitCapture(ctx context.Context) error {
	c, wait := p.comparison, p.comparison.session.options.Wait
	began, first := time.Now(), capturePause
	if p.capture.seesScans {
		first *= 2
	}
	if err := p.capture.await(ctx, min(first, wait), c.waiting); err != nil || p.capture.passed {
		return err
	}
	// With the reader behind, the answer would not be whole anyway.
	if err := p.judgeByHistory(ctx); err != nil || p.judged.unproven == 0 || p.judged.behind > 0 {
		return err
	}
	return p.capture.await(ctx, wait-time.Since(began), c.waiting)
}

// judgeByHistory reads the older changes that the server still has. See keyedRow.isAtRest.
func (p *pass) judgeByHistory(ctx context.Context) error {
	c := p.comparison
	if c.digester.keyless {
		return nil
	}
	limited, cancel := context.WithTimeout(ctx, max(c.session.options.Wait, capturePause))
	defer cancel()
	err := c.changes.read(limited, c.changes.source.Start, p.began.Position.Needs().Prev(), func(messages []format.Message) error {
		c.waiting("reading older changes")
		if err := limited.Err(); err != nil {
			return err
		}
		return c.add(limited, fromHistory, messages, p.capture.isAfter)
	})
	if err != nil {
		// Cleanup may have passed them, or today's processors fail on them. They would only have shortened the wait.
		c.records[fromHistory].reset()
		return ctx.Err()
	}
	return p.judgeRows(ctx)
}

// notes say why rows are undecided.
func (p *pass) notes() (notes []string) {
	judged := p.judged
	if judged.behind > 0 {
		notes = append(notes, "Some changes have not reached the copy: "+p.lag)
	}
	if judged.unproven > 0 {
		notes = append(notes, p.capture.explain())
	}
	switch {
	case judged.counts.Undecided == judged.behind+judged.unproven:
	case p.judge.hidesRows:
		user := sqlserver.QuoteName(p.comparison.session.sight.Facts.Database.User)
		notes = append(notes, "Row-level security hides rows from "+user+", so those that only the copy has may be right. Exempt that user in the policy's predicate.")
	default:
		notes = append(notes, "Some rows came and went during every count, and the counts do not fit the copy. Try again when they are at rest.")
	}
	return notes
}
