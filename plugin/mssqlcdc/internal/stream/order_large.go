package stream

import (
	"context"

	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/format"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/lsn"
)

// maxReorderBytes is the largest transaction, as messages, that is held in memory to be put in order.
const maxReorderBytes = 32 << 20

// holdLimit bounds what an orderedWriter holds of one large transaction.
type holdLimit struct {
	server Server
	writer *orderedWriter
	at     lsn.LSN
	bytes  int

	// measure is set once the server has said that the order may be wrong. The limit is on messages, which can
	// be several times smaller than the changes in memory, so it has formatted the first `measured` for their size.
	measure  *format.Writer
	measured int
}

// enforce follows each row. At the limit, the writer stops holding a transaction that is in order; any other fails.
func (l *holdLimit) enforce(ctx context.Context) error {
	w := l.writer
	if w.held.Bytes < l.bytes {
		return nil
	}
	if l.measure == nil {
		uncertain, err := l.server.InsertsBeforeDelete(ctx, w.table.Source, l.at)
		if err != nil {
			return err
		}
		if !uncertain {
			return w.stopHolding()
		}
		l.measure = w.table.Encoder.NewWriter(nil)
	}
	for ; l.measured < len(w.held.Changes); l.measured++ {
		l.measure.Messages = l.measure.Messages[:0]
		if err := l.measure.Write(w.held.Changes[l.measured : l.measured+1]); err != nil {
			return err
		}
	}
	if l.measure.Bytes >= l.bytes {
		return unknownOrder(w.table, l.at, "at over 32 MiB it is too large to put in order")
	}
	return nil
}
