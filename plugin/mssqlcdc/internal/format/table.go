// Package format turns change rows into messages.
package format

import (
	"database/sql/driver"
	"errors"
	"fmt"
	"slices"

	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/change"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/lsn"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/sqlserver"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/stop"
)

// Options are the settings that shape messages.
type Options struct {
	// OldRows puts "before" on updates.
	OldRows       bool
	MaxValueBytes int
	Stream        change.Stream
	// DecimalStrings is Debezium's decimal handling "string".
	DecimalStrings bool
}

// Table holds all that is decided once for an instance's messages. It never changes.
type Table struct {
	Info     change.Table
	Instance string

	options      Options
	epoch        uint16
	name         []byte // as a JSON string
	columns, key []column
}

type column struct {
	sqlserver.Column
	// label is `"name":`.
	label  []byte
	encode valueEncoder
	// legacyLOB columns are not recorded in old rows.
	legacyLOB bool
}

// NewTable chooses an encoder for each column. Its messages' positions start with epoch.
func NewTable(source *sqlserver.Source, epoch uint16, options Options) (*Table, error) {
	t := &Table{
		Info:     change.Table{Database: source.Database.Name, Schema: source.Schema, Name: source.Table, Stream: options.Stream},
		Instance: source.Name,
		options:  options,
		epoch:    epoch,
	}
	t.name = appendString(nil, t.Info.String())
	for _, c := range source.Columns {
		encoder := encoderFor(c.Type, options)
		if encoder == nil {
			return nil, stop.Faultf("%s: the column %s has the type %s, which has no JSON form. "+
				"Create a capture instance whose @captured_column_list leaves it out.", t.Info, c.Name, c.Base)
		}
		t.Info.Columns = append(t.Info.Columns, c.Column)
		t.columns = append(t.columns, column{
			Column:    c,
			label:     append(appendString(nil, c.Name), ':'),
			encode:    encoder,
			legacyLOB: c.Base == "text" || c.Base == "ntext" || c.Base == "image",
		})
	}
	for _, c := range source.KeyColumns {
		t.Info.Key = append(t.Info.Key, c.Name)
		t.key = append(t.key, t.columns[slices.Index(source.Columns, c)])
	}
	return t, nil
}

// AppendKey appends a row's key, as Message.Key has it.
func (t *Table) AppendKey(dst []byte, values []driver.Value, at lsn.LSN) ([]byte, error) {
	return t.appendObject(dst, t.key, values, false, at)
}

func (t *Table) appendObject(dst []byte, columns []column, values []driver.Value, old bool, at lsn.LSN) ([]byte, error) {
	dst = append(dst, '{')
	for i := range columns {
		c := &columns[i]
		switch {
		case values[c.Index] != nil:
			var err error
			if dst, err = c.encode(append(dst, c.label...), values[c.Index:]); err != nil {
				return dst, t.explain(err, c, at)
			}
			dst = append(dst, ',')
		case !c.unrecorded(old), t.Info.Stream.Format == change.Debezium:
			dst = append(append(dst, c.label...), "null,"...)
		}
	}
	return closeWith(dst, '}'), nil
}

// unrecorded reports whether a NULL in this column means only that the server kept no value.
// Besides text, ntext and image, old rows have been seen to lose bits.
func (c *column) unrecorded(old bool) bool {
	return c.Dropped || old && (c.legacyLOB || c.Base == "bit" && !c.Nullable)
}

// changedIn reads the column's bit. The first column is the lowest bit of the last byte.
func (c *column) changedIn(mask []byte) bool {
	i := len(mask) - 1 - (c.Ordinal-1)/8
	return i >= 0 && mask[i]&(1<<((c.Ordinal-1)%8)) != 0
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

// closeWith ends a list whose every element is followed by a comma.
func closeWith(dst []byte, bracket byte) []byte {
	if dst[len(dst)-1] == ',' {
		dst = dst[:len(dst)-1]
	}
	return append(dst, bracket)
}

func (t *Table) explain(err error, c *column, at lsn.LSN) error {
	if errors.Is(err, errTooLarge) {
		return stop.Faultf("%s: a value of the column %s at LSN %s is larger than max_value_bytes (%d). Raise max_value_bytes to let it through.",
			t.Info, c.Name, at, t.options.MaxValueBytes)
	}
	return fmt.Errorf("%s: column %s at LSN %s: %w", t.Info, c.Name, at, err)
}
