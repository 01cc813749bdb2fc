package verify

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/internal/sink/link"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/internal/sink/replica"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/change"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/checkpoint"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/format"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/lsn"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/resume"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/selector"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/snapshot"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/sqlserver"
)

// A row without a key that changes while it is counted is counted again: fewestPasses times, and then up to mostPasses while passTime lasts.
const (
	fewestPasses, mostPasses = 3, 12
	passTime                 = 3 * time.Second
)

// comparison is one attempt at one table's copy in one output.
type comparison struct {
	session  *session
	identity checkpoint.Identity
	copy     Copy
	scanner  *scanner
	changes  changeLog
	digester *digester
	// named are the columns of the key, or of a row's identity.
	named   []string
	records [origins]sorter
}

// newComparison returns nil if the table does not reach the output.
func (s *session) newComparison(ctx context.Context, t *resume.Table, output Output) (*comparison, error) {
	if t.Err != nil {
		return nil, t.Err
	}
	c := &comparison{session: s, identity: selector.IdentityOf(t.Instance)}
	if err := c.describe(ctx, t); err != nil {
		return nil, err
	}
	info := c.scanner.encoder.Info
	var err error
	if c.copy, err = output.Open(ctx, s.sight.Owner, info); c.copy == nil || err != nil {
		return nil, err
	}
	switch {
	case t.Added:
		return nil, errors.New("the pipeline has not begun to read the table. Start it first")
	case t.HasGap():
		return nil, errors.New(t.Window.Explain())
	}

	keyless := len(info.Key) == 0
	c.named = info.Key
	for _, column := range c.scanner.source.Columns {
		if keyless && !column.IsLegacyLOB() && !column.Dropped {
			c.named = append(c.named, column.Name)
		}
	}
	c.digester = newDigester(c.copy, keyless, s.options.Values, func(column replica.Column) bool { return s.ignores(c.table(), column) })
	return c, nil
}

func (c *comparison) table() link.Table { return c.identity.Table() }

func (c *comparison) describe(ctx context.Context, t *resume.Table) (err error) {
	s := c.session
	rows, err := snapshot.Describe(ctx, s.client, t.Source)
	if err != nil {
		return err
	}
	if len(rows.KeyColumns) != len(t.Source.KeyColumns) {
		return sqlserver.ErrSchemaChanged
	}
	c.scanner = &scanner{client: s.client, source: rows, connections: s.in.Policy.Connections, limiter: s.limiter, lockPatience: s.options.Wait}
	if c.scanner.encoder, err = format.NewTable(rows, s.sight.Plan.State.Epoch, s.in.Format); err != nil {
		return err
	}

	// A net window may end at any change, so all of them are needed.
	c.changes = changeLog{client: s.client, timeline: s.sight.Timeline, source: t.Source}
	if read := s.in.Policy.Read; read.Path == sqlserver.Net {
		read.Path = sqlserver.Auto
		if c.changes.source, err = s.client.Describe(ctx, s.sight.Facts.Database, t.Instance, read); err != nil {
			return err
		}
	}
	c.changes.encoder, err = format.NewTable(c.changes.source, s.sight.Plan.State.Epoch, s.in.Format)
	return err
}

func (c *comparison) close() {
	for i := range c.records {
		c.records[i].reset()
	}
}

func (c *comparison) progress(stage string, done, total int64) {
	c.session.options.Progress(Progress{Table: nameOf(c.table()), Stage: stage, Done: done, Total: total})
}

func (c *comparison) waiting(stage string) { c.progress(stage, 0, 0) }

func (c *comparison) run(ctx context.Context, found *findings) (result Result, err error) {
	var judged judgement
	defer judged.reset()
	var repeating time.Time
	for number := 1; ; number++ {
		if number == 2 {
			repeating = time.Now()
		}
		isLast := number == mostPasses || number >= fewestPasses && time.Since(repeating) > passTime
		p := &pass{comparison: c, judge: judge{digester: c.digester, named: c.named, focused: number > 1, isLast: isLast}, judged: &judged}
		if err := p.run(ctx); err != nil {
			return result, err
		}
		if err := found.addAll(&judged.findings); err != nil {
			return result, err
		}
		if number == 1 {
			result.Rows = judged.rows
		}
		result.AsOf, result.Notes = p.at.due.LSN.String(), unique(append(result.Notes, p.notes()...))
		if judged.unsure == 0 || isLast {
			break
		}
		c.close()
		c.records[fromFocus], judged.again = judged.again, sorter{}
	}
	if judged.unsure > 0 {
		result.Notes = append(result.Notes, fmt.Sprintf("%d rows came and went during every count. Each count fitted the copy and their changes.", judged.unsure))
	}

	if c.session.options.Repair && !c.digester.keyless {
		found.deleteErr = c.tryDeletes(ctx, found)
	}
	result.Counts, result.found = found.counts, found
	switch {
	case result.Wrong() > 0:
		result.Outcome = Differs
	case result.Undecided > 0:
		result.Outcome = Unknown
	default:
		result.Outcome = Equal
	}
	return result, nil
}

// tryDeletes passes what a repair would send for the extra keys through the processors. Such a delete has nothing
// of the old row but its key, and a mapping that fails on that would block the running pipeline.
func (c *comparison) tryDeletes(ctx context.Context, found *findings) error {
	writer := c.scanner.encoder.NewWriter(nil)
	try := func() error {
		messages := writer.Messages
		writer.Messages, writer.Bytes = nil, 0
		return c.copy.Expect(ctx, messages, func(replica.Effect) error { return nil })
	}
	err := found.each(func(_ rowID, f finding) error {
		if f.Kind != Extra || len(f.Names) == 0 {
			return nil
		}
		if err := writer.AddDeleteKey(f.Names[0], lsn.Snapshot(c.scanner.head, 0)); err != nil || writer.Bytes < sliceBytes {
			return err
		}
		return try()
	})
	if err != nil {
		return err
	}
	return try()
}

// add takes messages through the processors and the output's rules, and keeps a record of what each would do to the copy.
// isAfterScan is nil for the rows of a scan.
func (c *comparison) add(ctx context.Context, to origin, messages []format.Message, isAfterScan func(time.Time) bool) error {
	return c.copy.Expect(ctx, messages, func(effect replica.Effect) error {
		var head record
		if effect.Removes {
			head.flags = removes
		}
		var message *format.Message
		if effect.Message >= 0 {
			message = &messages[effect.Message]
			head.name = nameIn(message, effect.Removes)
		}
		switch {
		case isAfterScan == nil && effect.Removes:
			// A mapping has made a delete of the row.
			return nil
		case isAfterScan == nil:
		case message != nil:
			head.flags, head.position = head.flags|hasPosition, message.Position
			if isAfterScan(message.Commit.Time) {
				head.flags |= afterScan
			}
		default:
			position, _, ok := lsn.ParsePosition(effect.Position)
			if !ok {
				return errors.New("a processor has changed the messages' positions; leave them as they are")
			}
			head.flags, head.position = head.flags|hasPosition, position
		}
		return c.digester.add(&c.records[to], effect.Row, head, false)
	})
}

// nameIn returns the key of a message, or else the identity of its old or new row.
func nameIn(message *format.Message, old bool) []byte {
	switch {
	case message.Key != nil:
		return message.Key
	case old && message.Op != change.Insert:
		return []byte(message.OldRow)
	}
	return []byte(message.NewRow)
}
