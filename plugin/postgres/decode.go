package postgres

import (
	"errors"
	"slices"
	"strings"

	"github.com/redpanda-data/benthos/v4/public/service"

	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/internal/sink"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/change"
)

// sliceRows is how many rows the decoder hands over at once.
const sliceRows = 250

// row is a decoded change, or the end of a snapshot, whose shape has no fields.
type row struct {
	message *service.Message
	route   *route
	shape   *shape
	op      change.Op
	// values match the shape's fields.
	values []change.Value
	// key is equal for two rows if all their key values are.
	key                  string
	position, commitTime string
	// extra is nil for most rows.
	extra *rowExtra
	// previous is the write of the same key that was folded into this one. It counts if this one is rejected.
	previous *row
	// asDeclared tells that each value fits its source column's type, as it does unless a mapping has changed it.
	asDeclared bool
	// masked tells that the key's values in the row are not those in the message's key object.
	masked    bool
	allCopies bool
	// predatesKey tells that the change has null in a key that the table has gained since. No current row has such a key.
	predatesKey bool
	// replaced tells that this is the old row of an update.
	replaced bool
}

// rowExtra is what only some layouts or ops need. It is apart because the size of a row costs time.
type rowExtra struct {
	// began is that of a snapshot's end.
	began string
	// before is an update's old row, for a history; and old is the same for a replica without a key.
	before string
	old    *row
	// validFrom and validTo bound a version.
	validFrom, validTo string
}

// decoder turns one part's messages into rows.
type decoder struct {
	settings *settings
	parser   *change.Parser
	rows     []row
	shapes   map[shapeID]*shape
	// recent has two shapes for each route, for new rows and for old ones. They spare most rows a look-up.
	recent [][2]recentShape
}

type shapeID struct {
	source *change.Table
	names  string
}

type recentShape struct {
	shape    *shape
	row, key change.Row
}

// feed goes through a part's rows while they are being decoded.
type feed struct {
	// decoded gives all the rows so far, each time there are more.
	decoded <-chan []row
	rows    []row
	at      int
}

// current returns nil behind the last row.
func (f *feed) current() *row {
	for f.at == len(f.rows) {
		more, open := <-f.decoded
		if !open {
			return nil
		}
		f.rows = more
	}
	return &f.rows[f.at]
}

// run decodes into `store`, which has room for a row of each message.
func (d *decoder) run(p *part, store []row, decoded chan<- []row) error {
	d.rows, d.recent = store[:0], make([][2]recentShape, len(p.routes))
	for messages := range slices.Chunk(p.messages, sliceRows) {
		for _, routed := range messages {
			if err := d.decode(routed); err != nil {
				return sink.RefuseMessage(routed.message, err)
			}
		}
		decoded <- d.rows
	}
	return nil
}

func (d *decoder) decode(routed routedMessage) error {
	event, err := d.parser.Parse(routed.message)
	if err != nil || isPassedOver(event.Op) {
		return err
	}
	d.rows = append(d.rows, row{
		message: routed.message, route: routed.route, op: event.Op, position: event.Position, commitTime: event.CommitTime, allCopies: event.AllCopies,
	})
	r := &d.rows[len(d.rows)-1]
	if event.Op == change.SnapshotEnd {
		r.shape, r.extra = &shape{source: event.Table}, &rowExtra{began: event.Began}
		return nil
	}
	if err := d.fill(r, &event, event.Row()); err != nil {
		return err
	}
	if event.Op == change.Delete || !event.Before.Exists() {
		return nil
	}
	return d.addOldRow(r, &event)
}

// addOldRow gives an update its old row, in the forms that its table's layout may need.
func (d *decoder) addOldRow(r *row, event *change.Event) error {
	keyless := len(event.Table.Key) == 0
	if !keyless && d.settings.mode != modeHistory && d.settings.withoutKey != keylessAppend {
		return nil
	}
	r.extra = &rowExtra{before: event.Before.JSON()}
	if !keyless {
		return nil
	}
	r.extra.old = &row{message: r.message, route: r.route, op: change.Delete, position: r.position, replaced: true}
	return d.fill(r.extra.old, event, event.Before)
}

func (d *decoder) fill(r *row, event *change.Event, columns change.Row) (err error) {
	r.shape, err = d.shapeFor(r, event, columns)
	if err != nil {
		return err
	}
	r.values, r.asDeclared = columns.Values(), true
	for i, at := range r.shape.keyObject {
		r.masked = r.masked || r.values[at] != event.Key.Values()[i]
	}
	for i, given := range columns.Values() {
		f := &r.shape.fields[i]
		v, changed := storable(given, f.key)
		if changed {
			r.replaceValue(i, v, columns.Values())
		}
		r.asDeclared = r.asDeclared && f.declared.holds(v, f.key)
	}
	return r.setKey()
}

// replaceValue leaves the parser's values as they are.
func (r *row) replaceValue(i int, v change.Value, parsed []change.Value) {
	if &r.values[0] == &parsed[0] {
		r.values = slices.Clone(parsed)
	}
	r.values[i] = v
}

func (d *decoder) shapeFor(r *row, event *change.Event, columns change.Row) (*shape, error) {
	recent := &d.recent[r.route.index][0]
	if r.op == change.Delete {
		recent = &d.recent[r.route.index][1]
	}
	if recent.shape != nil && recent.shape.source == event.Table && columns.SameColumns(recent.row) && event.Key.SameColumns(recent.key) {
		return recent.shape, nil
	}
	id := shapeID{event.Table, strings.Join(columns.Names(), "\x00") + "\x00\x00" + strings.Join(event.Key.Names(), "\x00")}
	if d.shapes[id] == nil {
		made, err := newShape(d.settings, event.Table, columns.Names(), event.Key.Names())
		if err != nil {
			return nil, err
		}
		d.shapes[id] = made
	}
	*recent = recentShape{d.shapes[id], columns, event.Key}
	return recent.shape, nil
}

func (r *row) setKey() error {
	for i, at := range r.shape.key {
		v, f := r.values[at], &r.shape.fields[at]
		if !v.IsSet() {
			return r.takeNullKey(f)
		}
		text := v.String()
		switch {
		case f.declared.family == documents:
			// A sql_variant tells 7 from "7".
			text = documentType.input(v, f.declared)
		case f.declared.padded:
			// A key stays the same when its column is widened.
			text = strings.TrimRight(text, " ")
		}
		if i == 0 {
			r.key = text
		} else {
			r.key += "\x00" + text
		}
	}
	return nil
}

// takeNullKey allows for a column that was filled in and made the key while its older changes were still to be read.
func (r *row) takeNullKey(f *field) error {
	source := r.shape.source
	r.predatesKey = !r.masked && r.op != change.Read && source.Stream.FromSnapshot && f.rank < len(source.Columns) && !source.Columns[f.rank].Nullable
	if r.predatesKey {
		return nil
	}
	return r.nullKeyError()
}

func (r *row) nullKeyError() error {
	first := slices.IndexFunc(r.shape.key, func(at int) bool { return !r.values[at].IsSet() })
	return errors.New("the key column " + quote(r.shape.keyNames()[first]) + " is null. Give the table a key that cannot be; or, if a mapping masks the key, use a hash, which keeps rows apart")
}

// makesRow reports whether the source lacked the row until now, or a snapshot brings it.
func (r *row) makesRow() bool { return r.op == change.Insert || r.op == change.Read }
