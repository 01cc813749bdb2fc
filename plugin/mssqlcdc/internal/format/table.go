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
	OldRows bool
	// Net tells that the changes are net ones, where a delete may have only its key.
	Net           bool
	MaxValueBytes int
	Stream        change.Stream
	// DecimalStrings is Debezium's decimal handling "string".
	DecimalStrings bool
}

// Table holds all that is decided once for an instance's messages. It never changes.
type Table struct {
	Info     change.Table
	Instance string

	options Options
	layout  layout
	epoch   uint16
	// names has the fields "database" and "table", and databaseField only the first.
	names, databaseField []byte
	// collection is set in the Debezium format.
	collection collection
	// hasLongValues tells that a column's values have no limit on their length.
	hasLongValues bool
	// identity has the columns that both old and new rows hold.
	columns, key, identity []column
}

type column struct {
	*sqlserver.Column
	// Index repeats the Column's, which spares each value a look at that.
	Index int
	codec
	// label is `"name":`.
	label []byte
	// legacyLOB columns are not recorded in old rows.
	legacyLOB bool
	// lostWhenOld tells that a NULL in an old row means only that the server kept no value.
	lostWhenOld bool
}

// NewTable chooses an encoder for each column. Its messages' positions start with epoch.
func NewTable(source *sqlserver.Source, epoch uint16, options Options) (*Table, error) {
	t := &Table{
		Info:     change.Table{Database: source.Database.Name, Schema: source.Schema, Name: source.Table, Defaults: source.Defaults, Stream: options.Stream},
		Instance: source.Name,
		options:  options,
		epoch:    epoch,
	}
	t.layout = layoutFor(&t.Info, options)
	if t.isDebezium() {
		t.collection = collectionOf(&t.Info)
	}
	t.databaseField = slices.Clip(appendString([]byte(`"database":`), t.Info.Database))
	t.names = appendString(append(t.databaseField, `,"table":`...), t.Info.String())
	t.columns, t.Info.Columns = make([]column, 0, len(source.Columns)), make([]change.Column, 0, len(source.Columns))
	for i := range source.Columns {
		c := &source.Columns[i]
		described := column{
			Column:    c,
			Index:     c.Index,
			codec:     t.layout.codec(c.Type),
			label:     append(t.layout.quote(c.Name), ':'),
			legacyLOB: c.IsLegacyLOB(),
			// Old rows have been seen to lose bits too.
			lostWhenOld: c.IsLegacyLOB() || c.Kind() == change.KindBool && !c.Nullable,
		}
		if described.encode == nil {
			return nil, stop.Faultf("%s: the column %s has the type %s, which has no JSON form. "+
				"Create a capture instance whose @captured_column_list leaves it out.", t.Info, c.Name, c.Declaration())
		}
		t.hasLongValues = t.hasLongValues || described.legacyLOB || c.Length == change.Max || c.Kind() == change.KindXML
		t.Info.Columns = append(t.Info.Columns, c.Column)
		t.columns = append(t.columns, described)
	}
	t.identity = t.columns
	if unrecorded := func(c column) bool { return c.legacyLOB || c.Dropped }; slices.ContainsFunc(t.columns, unrecorded) {
		t.identity = slices.DeleteFunc(slices.Clone(t.columns), unrecorded)
	}
	for _, c := range source.KeyColumns {
		t.Info.Key = append(t.Info.Key, c.Name)
		t.key = append(t.key, t.columns[slices.Index(source.Columns, c)])
	}
	return t, nil
}

// MadeFrom reports whether NewTable would give the same again. The source must have the very same columns, as a relisted one has.
func (t *Table) MadeFrom(source *sqlserver.Source, epoch uint16, options Options) bool {
	sameDescription := t.columns[0].Column == &source.Columns[0] && t.Info.Database == source.Database.Name
	return sameDescription && t.epoch == epoch && t.options == options
}

func (t *Table) isDebezium() bool { return t.Info.Stream.Format == change.Debezium }

// Field describes a column as the table's messages show it.
type Field struct {
	Name  string
	Shape Shape
	// Optional tells that a row may lack it, or have null.
	Optional bool
}

// Fields describes the rows in the table's messages, old and new.
func (t *Table) Fields() []Field {
	fields := make([]Field, len(t.columns))
	for i, c := range t.columns {
		lostInNet := t.options.Net && !slices.Contains(t.Info.Key, c.Name)
		fields[i] = Field{Name: c.Name, Shape: c.shape, Optional: c.Nullable || c.Dropped || c.lostWhenOld || lostInNet}
	}
	return fields
}

// AppendKey appends a row's key, as Message.Key has it.
func (t *Table) AppendKey(dst []byte, values []driver.Value, at lsn.LSN) ([]byte, error) {
	return t.appendObject(dst, t.key, values, keepNulls, at)
}

// AppendIdentity appends what tells apart the rows of a table without a key: the row
// as messages show it, without the columns that old rows lack or that have been dropped.
func (t *Table) AppendIdentity(dst []byte, values []driver.Value, at lsn.LSN) ([]byte, error) {
	return t.appendObject(dst, t.identity, values, keepNulls, at)
}

func (t *Table) appendBefore(dst []byte, c *Change) ([]byte, error) {
	switch {
	case c.keyOnly:
		return t.AppendKey(dst, c.before, c.Position.LSN)
	case c.shownBefore != "":
		return append(dst, c.shownBefore...), nil
	}
	return t.appendObject(dst, t.columns, c.before, omitLost, c.Position.LSN)
}

func (t *Table) appendAfter(dst []byte, c *Change) ([]byte, error) {
	return t.appendObject(dst, t.columns, c.after, omitDropped, c.Position.LSN)
}

// nullRule says which NULLs are left out of an object, since they stand for a value that the server did not record.
type nullRule uint8

const (
	keepNulls   nullRule = iota
	omitDropped          // those of dropped columns
	omitLost             // those too that an old row may have lost
)

func (r nullRule) omits(c *column) bool {
	return r != keepNulls && c.Dropped || r == omitLost && c.lostWhenOld
}

func (t *Table) appendObject(dst []byte, columns []column, values []driver.Value, nulls nullRule, at lsn.LSN) ([]byte, error) {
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
		case !nulls.omits(c):
			dst = append(append(dst, c.label...), "null,"...)
		}
	}
	return closeWith(dst, '}'), nil
}

// changedIn reads the column's bit. The first column is the lowest bit of the last byte.
func (c *column) changedIn(mask []byte) bool {
	i := len(mask) - 1 - (c.Ordinal-1)/8
	return i >= 0 && mask[i]&(1<<((c.Ordinal-1)%8)) != 0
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
