package postgres

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/redpanda-data/benthos/v4/public/service"
	"github.com/tidwall/gjson"

	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/change"
)

// row is a decoded change, or the end of a snapshot.
type row struct {
	op    change.Op
	table tableName
	shape *shape
	// values match the shape's fields.
	values []value
	// key is equal for two rows if all their key values are.
	key string
	// asDeclared tells that each value fits its source column's type, as it does unless a mapping has changed it.
	asDeclared bool
	// masked tells that the key's values in the row are not those in the message's key object.
	masked bool
	// snapshot is set on the end of one, which has no values.
	snapshot *span
	// tenure is zero if the message has lost its context.
	tenure change.Tenure
}

// span holds the positions of all that was sent during a snapshot.
type span struct{ began, ended string }

// decoder turns one batch's messages into rows.
type decoder struct {
	*settings
	parser *change.Parser
	shapes map[shapeID]*shape
	store  *rowStore

	// These spare most rows a look-up and an allocation.
	last              *shape
	lastNames         []string
	lastKeyNames      []string
	names, keyNames   []string
	values, keyValues []value
}

type shapeID struct {
	source *change.Table
	names  string
}

// rowStore holds a batch's rows. It serves batch after batch, since fresh memory costs more than filling it.
type rowStore struct {
	rows   []row
	values []value
}

// reset also lets go of the messages, which the values point into.
func (s *rowStore) reset() {
	clear(s.rows)
	clear(s.values)
	s.rows, s.values = s.rows[:0], s.values[:0]
}

// feed goes through a batch's rows while they are being decoded.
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

// decode stores the message's row, if it has one.
func (d *decoder) decode(message *service.Message) error {
	event, err := d.parser.ParseText(message)
	if err != nil || event.Op.IsNotice() && event.Op != change.SnapshotEnd {
		return err
	}
	r := row{op: event.Op}
	r.tenure, _ = change.TenureOf(message.Context())
	if r.table, err = d.tableFor(event.Table, message); err == nil {
		err = d.fill(&r, &event)
	}
	if err != nil {
		return fmt.Errorf("%s: %w", event.Table, err)
	}
	d.store.rows = append(d.store.rows, r)
	return nil
}

func (d *decoder) fill(r *row, event *change.TextEvent) error {
	history, err := d.appends(event.Table)
	if err != nil {
		return err
	}
	if event.Op == change.SnapshotEnd {
		r.snapshot = &span{event.Began, event.Position}
		// A mapping may rename what is wrong with the source's columns, so that is no error before a row shows it.
		r.shape = &shape{source: event.Table, history: history}
		return nil
	}

	object := event.After
	if event.Op == change.Delete {
		if object = event.Before; object == "" {
			object = event.Key
		}
	}
	d.keyNames, d.keyValues = split(event.Key, d.keyNames[:0], d.keyValues[:0])
	d.names, d.values = split(object, d.names[:0], d.values[:0])
	if r.shape, err = d.shapeFor(event.Table, history); err != nil {
		return err
	}
	for i, at := range r.shape.keyObject {
		r.masked = r.masked || d.values[at] != d.keyValues[i]
	}

	d.values = append(d.values, value{gjson.String, event.Position})
	if history {
		var committed, before value
		if event.CommitTime != "" {
			committed = value{gjson.String, event.CommitTime}
		}
		if event.Op != change.Delete && event.Before != "" {
			before = value{gjson.JSON, string(event.Before)}
		}
		d.values = append(d.values, value{gjson.String, string(event.Op)}, committed, before)
	}
	first := len(d.store.values)
	r.asDeclared = true
	for i, v := range d.values {
		f := &r.shape.fields[i]
		v = v.storable(f.key)
		d.store.values, r.asDeclared = append(d.store.values, v), r.asDeclared && f.declared.holds(v, f.key)
	}
	r.values = d.store.values[first:]
	return r.setKey()
}

func split(object change.TextRow, names []string, values []value) ([]string, []value) {
	for name, result := range object.All() {
		names, values = append(names, name), append(values, valueOf(result))
	}
	return names, values
}

func (d *decoder) shapeFor(source *change.Table, history bool) (_ *shape, err error) {
	if d.last != nil && d.last.source == source && slices.Equal(d.names, d.lastNames) && slices.Equal(d.keyNames, d.lastKeyNames) {
		return d.last, nil
	}
	id := shapeID{source, strings.Join(d.names, "\x00") + "\x00\x00" + strings.Join(d.keyNames, "\x00")}
	if d.shapes[id] == nil {
		if d.shapes[id], err = newShape(source, d.names, d.keyNames, history); err != nil {
			return nil, err
		}
	}
	d.last, d.lastNames, d.lastKeyNames = d.shapes[id], append(d.lastNames[:0], d.names...), append(d.lastKeyNames[:0], d.keyNames...)
	return d.last, nil
}

func (r *row) setKey() error {
	for i, at := range r.shape.key {
		v, f := r.values[at], &r.shape.fields[at]
		if v.kind == gjson.Null {
			return errors.New("the key column " + quote(f.name) + " is null; mask a key with a hash, which keeps rows apart")
		}
		// A sql_variant tells 7 from "7".
		if f.declared.family == documents {
			v.text = documentType.input(v, f.declared)
		}
		if i == 0 {
			r.key = v.text
		} else {
			r.key += "\x00" + v.text
		}
	}
	return nil
}
