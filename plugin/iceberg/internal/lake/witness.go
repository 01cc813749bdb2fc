package lake

import (
	"context"
	"errors"
	"path"
	"slices"
	"strconv"

	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/iceberg/internal/catalog"
)

// The members of a snapshot's summary that hold its witness.
const liveRowsKey, newestKey = "cdc.rows", "cdc.newest-row"

// witness is what compactions leave as it is, and a rollback does not.
// It tells them apart once someone has expired the snapshots between the last note and the current one.
type witness struct {
	Rows int64 `json:"rows"`
	// Newest is what one of the last rows written has in the Lake's PositionColumn, or "".
	Newest string `json:"newest,omitempty"`
}

func witnessIn(summary map[string]string) witness {
	rows, _ := strconv.ParseInt(summary[liveRowsKey], 10, 64) // it is set wherever the note is
	return witness{rows, summary[newestKey]}
}

func (w witness) addTo(summary map[string]string) {
	summary[liveRowsKey] = strconv.FormatInt(w.Rows, 10)
	if w.Newest != "" {
		summary[newestKey] = w.Newest
	}
}

// positionIn returns the zero Column if there is none.
func (l *Lake) positionIn(columns []Column) Column {
	if at := slices.IndexFunc(columns, func(c Column) bool { return c.Name == l.PositionColumn }); at >= 0 {
		return columns[at]
	}
	return Column{}
}

// witness is that of the files which the change leaves. It reads none of them.
func (c *Change) witness(next *files) witness {
	w := witness{Rows: next.liveRows()}
	position := c.table.lake.positionIn(c.columns)
	for _, f := range next.data {
		for _, row := range c.removed[f] {
			if !f.isDeleted(row) {
				w.Rows--
			}
		}
		// Any other file's bound may be that of a deleted row, or be rounded up.
		if _, isOwn := c.table.sequenceOf(path.Base(f.path)); isOwn && f.deletedRows == 0 && len(c.removed[f]) == 0 {
			w.Newest = max(w.Newest, string(f.entry.DataFile().UpperBoundValues()[position.ID]))
		}
	}
	return w
}

// verdict says whether the rows of a snapshot agree with the last note's witness.
type verdict struct {
	snapshot int64
	agrees   bool
}

func (t *Table) verdict() (agrees, known bool) {
	t.lake.judging.Lock()
	defer t.lake.judging.Unlock()
	found := t.lake.verdicts[t.Name]
	return found.agrees, found.snapshot == t.metadata.CurrentSnapshotID
}

// CheckNote looks at the rows if the snapshots cannot show that they have come of the Note. If they have not, the table has no Note.
func (t *Table) CheckNote(ctx context.Context) error {
	last, isProven := t.traceNote()
	if isProven {
		return nil
	}
	if _, known := t.verdict(); known {
		return nil
	}
	agrees, err := t.agreesWith(ctx, last.witness)
	if err != nil {
		return err
	}
	if !agrees {
		t.lake.Infof("%s: it lacks what the last commit left, so it was rolled back or changed by hand.", t.Name)
	}
	t.lake.judging.Lock()
	defer t.lake.judging.Unlock()
	if t.lake.verdicts == nil {
		t.lake.verdicts = map[catalog.Name]verdict{}
	}
	t.lake.verdicts[t.Name] = verdict{t.metadata.CurrentSnapshotID, agrees}
	return nil
}

// errSeen ends a scan early.
var errSeen = errors.New("the row is there")

func (t *Table) agreesWith(ctx context.Context, w witness) (bool, error) {
	columns, err := t.Columns()
	if err != nil {
		return false, err
	}
	if err := t.Load(ctx); err != nil {
		return false, err
	}
	rows := t.files.liveRows()
	if rows != w.Rows && !t.lake.MayLoseOldRows {
		return false, nil
	}
	if rows == 0 || w.Newest == "" {
		return true, nil
	}
	position := t.lake.positionIn(columns)
	for _, f := range t.files.data {
		if greatest, known := f.entry.DataFile().UpperBoundValues()[position.ID]; known && string(greatest) < w.Newest {
			continue
		}
		err := t.scanFile(ctx, f, []Column{position}, func(_ uint32, cells []Cell) error {
			if string(cells[0].ByteArray()) == w.Newest {
				return errSeen
			}
			return nil
		})
		if errors.Is(err, errSeen) {
			return true, nil
		}
		if err != nil {
			return false, err
		}
	}
	return false, nil
}
