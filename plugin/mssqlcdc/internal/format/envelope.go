package format

import (
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/change"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/lsn"
)

// envelope is our own format, with the operation, position, key and rows in one object.
type envelope struct{ options Options }

func (e envelope) codec(t change.Type) codec { return plainCodec(t, e.options.MaxValueBytes) }

func (envelope) splitsUpdates() bool { return false }

func (envelope) quote(name string) []byte { return appendString(nil, name) }

func (e envelope) appendChange(dst []byte, t *Table, c *Change, key []byte) (_ []byte, err error) {
	dst = t.appendHead(dst, c.Op, c.Commit, c.Position)
	if key != nil {
		dst = append(append(dst, `,"key":`...), key...)
	}
	if c.allCopies {
		dst = append(dst, `,"all_copies":true`...)
	}
	// Without a key, only the old row says which row an update replaces.
	showsBefore := c.Op != change.Update || e.options.OldRows || key == nil
	if showsBefore && c.hasBefore() {
		if dst, err = t.appendBefore(append(dst, `,"before":`...), c); err != nil {
			return dst, err
		}
	}
	if c.after != nil {
		if dst, err = t.appendAfter(append(dst, `,"after":`...), c); err != nil {
			return dst, err
		}
	}
	if c.mask != nil {
		dst = t.appendChanged(append(dst, `,"changed":`...), c.mask)
	}
	return append(dst, '}'), nil
}

// appendHead opens an envelope or a notice with the fields that all have.
func (t *Table) appendHead(dst []byte, op change.Op, commit *Commit, position lsn.Position) []byte {
	dst = append(append(append(dst, `{"op":"`...), op...), `",`...)
	if op.IsTransaction() {
		dst = append(dst, t.databaseField...)
	} else {
		dst = append(dst, t.names...)
	}
	if commit != nil {
		dst = append(append(append(dst, `,"lsn":"`...), commit.LSNText...), '"')
	}
	dst = append(position.Append(append(dst, `,"position":"`...), t.epoch), '"')
	if commit != nil && commit.TimeText != "" {
		dst = append(append(append(dst, `,"commit_time":"`...), commit.TimeText...), '"')
	}
	return dst
}

func (t *Table) appendChanged(dst, mask []byte) []byte {
	dst = append(dst, '[')
	for i := range t.columns {
		if c := &t.columns[i]; c.changedIn(mask) {
			dst = append(append(dst, c.label[:len(c.label)-1]...), ',')
		}
	}
	return closeWith(dst, ']')
}
