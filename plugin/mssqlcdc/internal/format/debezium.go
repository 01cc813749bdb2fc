package format

import (
	"database/sql/driver"
	"slices"
	"time"

	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/internal/javajson"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/change"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/lsn"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/sqlserver"
)

// debezium has the bytes that Debezium's SQL Server connector and the JSON converter give by default, with schemas off.
//
// What depends on the messages around a change is set once they are in order: see markers.go.
type debezium struct {
	options Options
	// These are the parts of "source" that are the same in all of a table's messages, between its times and LSNs.
	sourceHead, database, table []byte
}

func newDebezium(table *change.Table, options Options) *debezium {
	d := &debezium{options: options}
	d.sourceHead = javajson.AppendString([]byte(`,"source":{"version":"mssql_cdc","connector":"sqlserver","name":`), table.Stream.TopicPrefix)
	d.database = append(javajson.AppendString([]byte(`,"db":`), table.Database), `,"sequence":null`...)
	d.table = javajson.AppendString([]byte(`,"schema":`), table.Schema)
	d.table = append(javajson.AppendString(append(d.table, `,"table":`...), table.Name), `,"change_lsn":`...)
	return d
}

func (*debezium) splitsUpdates() bool { return false }

func (*debezium) quote(name string) []byte { return javajson.AppendString(nil, name) }

func (d *debezium) appendChange(dst []byte, t *Table, c *Change, _ []byte) (_ []byte, err error) {
	if dst, err = t.appendRowOrNull(append(dst, `{"before":`...), t.recordedBefore(c), c.Position.LSN); err != nil {
		return dst, err
	}
	if dst, err = t.appendRowOrNull(append(dst, `,"after":`...), c.after, c.Position.LSN); err != nil {
		return dst, err
	}
	var buffer [20]byte
	now := nanosOf(buffer[:0], time.Now())
	dst = append(d.appendSource(dst, c, now), `,"transaction":null,"op":"`...)
	return append(now.appendFiner(now.appendMillis(append(dst, debeziumOp(c.Op), '"'))), '}'), nil
}

func debeziumOp(op change.Op) byte {
	if op == change.Insert {
		return 'c'
	}
	return op[0] // read, update and delete
}

// unavailable stands for a value that the server left out of an old row.
const unavailable = "__debezium_unavailable_value"

var unavailableText, unavailableBytes driver.Value = unavailable, []byte(unavailable)

// recordedBefore returns the old row with Debezium's placeholder for the values that the server left out.
func (t *Table) recordedBefore(c *Change) []driver.Value {
	if c.before == nil || !t.hasLongValues {
		return c.before
	}
	before := slices.Clone(c.before)
	for i := range t.columns {
		column := &t.columns[i]
		switch {
		case !column.isUnavailableIn(c):
		case column.Kind() == change.KindBinary:
			before[column.Index] = unavailableBytes
		default:
			before[column.Index] = unavailableText
		}
	}
	return before
}

// isUnavailableIn follows Debezium, whose deletes have null for text, ntext and image. We leave that only where the column can be NULL.
func (c *column) isUnavailableIn(old *Change) bool {
	if !c.legacyLOB {
		return c.Length == change.Max && slices.Contains(old.filled, c.Index)
	}
	if c.Dropped || old.before[c.Index] != nil {
		return false
	}
	return old.Position.Step != sqlserver.OpDelete || !c.Nullable
}

// appendRowOrNull writes every column, since Debezium's rows follow a schema.
func (t *Table) appendRowOrNull(dst []byte, values []driver.Value, at lsn.LSN) ([]byte, error) {
	if values == nil {
		return append(dst, "null"...), nil
	}
	return t.appendObject(dst, t.columns, values, keepNulls, at)
}

func (d *debezium) appendSource(dst []byte, c *Change, now nanos) []byte {
	committed := nanos(c.Commit.nanos[:c.Commit.nanosLength])
	if c.Commit.Time.IsZero() {
		committed = now
	}
	dst = committed.appendMillis(append(dst, d.sourceHead...))
	inSnapshot := c.Op == change.Read
	if inSnapshot {
		dst = append(dst, `,"snapshot":"true"`...)
	} else {
		dst = append(dst, `,"snapshot":"false"`...)
	}
	dst = append(committed.appendFiner(append(dst, d.database...)), d.table...)
	if inSnapshot {
		return append(appendColonLSN(append(dst, `null,"commit_lsn":`...), &c.Position.LSN), `,"event_serial_no":null}`...)
	}
	dst = appendColonLSN(append(appendColonLSN(dst, &c.Position.Seq), `,"commit_lsn":`...), &c.Position.LSN)
	// Debezium counts the rows that share a change_lsn, and takes an update's two together.
	if c.Position.Step >= sqlserver.OpBeforeUpdate {
		return append(dst, `,"event_serial_no":2}`...)
	}
	return append(dst, `,"event_serial_no":1}`...)
}

// nanos is a time as the digits of its nanoseconds since 1970. The coarser units are the first of them, which saves two conversions.
type nanos []byte

// nanosOf is for the time of a commit or of this machine, which lies after the first second of 1970.
func nanosOf(buffer []byte, t time.Time) nanos {
	return appendInt(buffer, max(t.UnixNano(), int64(time.Second)))
}

func (n nanos) appendMillis(dst []byte) []byte {
	return append(append(dst, `,"ts_ms":`...), n[:len(n)-6]...)
}

func (n nanos) appendFiner(dst []byte) []byte {
	dst = append(append(dst, `,"ts_us":`...), n[:len(n)-3]...)
	return append(append(dst, `,"ts_ns":`...), n...)
}

var colonLSNPlaces = [10]uint8{1, 3, 5, 7, 10, 12, 14, 16, 19, 21}

func appendColonLSN(dst []byte, l *lsn.LSN) []byte {
	start := len(dst)
	dst = append(dst, `"00000000:00000000:0000"`...)
	lowerHex.fill(dst[start:], colonLSNPlaces[:], l[:])
	return dst
}
