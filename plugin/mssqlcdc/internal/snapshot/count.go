package snapshot

import (
	"cmp"
	"context"
	"database/sql/driver"
	"slices"

	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/batch"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/lsn"
)

// countAgain scans the table for the suspect rows, and sends each as a delete of all its copies and a read for each that there is.
// The rows are compared here, as messages show them: the server takes 'a' and 'A ' for equal, and cannot compare xml at all.
func (s *Loader) countAgain(ctx context.Context, k *keylessLoad, reached lsn.LSN) error {
	l := k.load
	if err := s.findAskedFor(ctx, k, reached); err != nil {
		return err
	}
	suspects := k.recount.beginCount()
	copies := map[string][][]driver.Value{}
	var identity []byte
	err := s.config.Server.ReadAll(ctx, l.source, reached, func(values []driver.Value) (err error) {
		if identity, err = l.encoder().AppendIdentity(identity[:0], values, reached); err != nil {
			return err
		}
		if suspects[string(identity)] {
			copies[string(identity)] = append(copies[string(identity)], slices.Clone(values))
		}
		return s.limiter.Wait(ctx)
	})
	if err != nil {
		return err
	}
	db, err := s.config.Server.Database(ctx)
	if err != nil {
		return err
	}

	return s.run(ctx, func(ctx context.Context, batches *batch.Batcher) error {
		if l.dropped.Load() {
			return nil
		}
		writer := l.encoder().NewWriter(nil)
		exact, more := k.recount.endCount(db.Now)
		for _, row := range exact {
			err := writer.AddDeleteAll(row, k.nextPosition(batches))
			for _, values := range copies[row] {
				err = cmp.Or(err, writer.AddRead(values, k.nextPosition(batches)))
			}
			if err != nil {
				return l.table.SnapshotError(err)
			}
			if err := batches.Add(ctx, writer.Messages...); err != nil {
				return err
			}
			writer.Messages = writer.Messages[:0]
		}
		s.config.Log.Debugf("%s: counted %d rows again that changed while the table was read.", l.table.Encoder.Info, len(exact))
		batches.RecordReads(l.table, lsnAt(l.table, batches.Next().Prev()), db.Now)
		batches.SetRecounting(l.table, more)
		return batches.CutNow(ctx)
	})
}

// findAskedFor makes suspects of the rows that the conditions of `reload --where` pick.
func (s *Loader) findAskedFor(ctx context.Context, k *keylessLoad, reached lsn.LSN) error {
	l := k.load
	for _, where := range k.recount.conditions() {
		var rows []string
		err := s.config.Server.ReadAll(ctx, l.source.Where(where), reached, func(values []driver.Value) error {
			identity, err := l.encoder().AppendIdentity(nil, values, reached)
			rows = append(rows, string(identity))
			return err
		})
		if isRequestsFault(err) {
			s.config.Log.Warnf("%v. The reload of the rows that --where picks is given up.", err)
		} else if err != nil {
			return err
		}
		k.recount.replaceCondition(rows)
	}
	return nil
}
