package verify

import (
	"encoding/binary"
	"hash/maphash"
	"iter"
	"slices"
	"strings"

	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/internal/sink/replica"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/change"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/lsn"
)

const (
	// maxNameBytes bounds what is kept to name a row. A larger row without a key is still compared, and only a reload mends it.
	maxNameBytes = 32 << 10
	// maxShownBytes is where --values cuts a value off.
	maxShownBytes = 200
)

// record is a row of the source or the copy, or a change, reduced to what comparing takes.
type record struct {
	flags flag
	// position is set on a change.
	position lsn.Position
	// sums has a sum for each column that is not part of the id. They are seeded afresh in each run.
	sums []byte
	// name is the source's key or identity. A stored row has none.
	name []byte
	// values has those that name a stored row, and those that are to be shown.
	values []byte
}

type flag uint8

const (
	removes flag = 1 << iota
	foreign
	hasPosition
	// afterScan marks a change that was committed when the source had been read.
	afterScan
	// agreed marks a row that is counted again, and whose counts have fitted its changes so far.
	agreed
)

func (r *record) is(f flag) bool { return r.flags&f != 0 }

// The sums that are no value's.
const (
	absentSum = iota
	nullSum
	sumBytes = 4
)

func (r *record) sum(column int) uint32 {
	if sumBytes*column >= len(r.sums) {
		return absentSum
	}
	return binary.BigEndian.Uint32(r.sums[sumBytes*column:])
}

// differing yields the columns in which a stored row is not what r expects.
func (r *record) differing(stored *record) iter.Seq[int] {
	return func(yield func(int) bool) {
		for i := range len(r.sums) / sumBytes {
			if r.sum(i) != absentSum && r.sum(i) != stored.sum(i) && !yield(i) {
				return
			}
		}
	}
}

// set makes r a copy of another, in its own memory.
func (r *record) set(other *record) {
	r.flags, r.position = other.flags, other.position
	r.sums, r.name, r.values = append(r.sums[:0], other.sums...), append(r.name[:0], other.name...), append(r.values[:0], other.values...)
}

func (r *record) appendTo(dst []byte) []byte {
	dst = append(dst, byte(r.flags))
	if r.is(hasPosition) {
		dst = append(append(dst, r.position.LSN[:]...), r.position.Seq[:]...)
		dst = append(binary.BigEndian.AppendUint32(dst, r.position.Command), r.position.Step)
	}
	return append(appendSized(appendSized(dst, r.sums), r.name), r.values...)
}

// parse reads what appendTo wrote. The record points into raw.
func (r *record) parse(raw []byte) {
	r.flags, raw = flag(raw[0]), raw[1:]
	if r.is(hasPosition) {
		r.position = lsn.Position{LSN: lsn.LSN(raw), Seq: lsn.LSN(raw[10:]), Command: binary.BigEndian.Uint32(raw[20:]), Step: raw[24]}
		raw = raw[25:]
	}
	r.sums, raw = cutSized(raw)
	r.name, r.values = cutSized(raw)
}

func appendSized[T string | []byte](dst []byte, part T) []byte {
	return append(binary.AppendUvarint(dst, uint64(len(part))), part...)
}

func cutSized(raw []byte) (part, rest []byte) {
	size, n := binary.Uvarint(raw)
	return raw[n : n+int(size)], raw[n+int(size):]
}

// appendValue appends a column's number, whether it is set, and its text.
func appendValue(dst []byte, column int, set bool, text string) []byte {
	tag := uint64(column) << 1
	if set {
		tag++
	}
	return appendSized(binary.AppendUvarint(dst, tag), text)
}

// valuesByColumn reads r.values.
func (r *record) valuesByColumn() map[int]change.Value {
	values := map[int]change.Value{}
	for raw := r.values; len(raw) > 0; {
		tag, n := binary.Uvarint(raw)
		var text []byte
		text, raw = cutSized(raw[n:])
		values[int(tag>>1)] = change.NullValue()
		if tag&1 == 1 {
			values[int(tag>>1)] = change.StringValue(string(text))
		}
	}
	return values
}

// role is what a column is to the comparison.
type role uint8

const (
	ignored role = iota
	// identifying columns make up the id.
	identifying
	compared
)

// digester makes the records of one copy's rows.
type digester struct {
	copy    replica.Copy
	keyless bool
	// ignores tells whether --ignore-column names a column.
	ignores    func(replica.Column) bool
	showValues bool

	seeds [2]maphash.Seed
	roles []role
	// These are used again for each row.
	identity, encoded []byte
	record            record
}

func newDigester(copied replica.Copy, keyless, showValues bool, ignores func(replica.Column) bool) *digester {
	return &digester{copy: copied, keyless: keyless, ignores: ignores, showValues: showValues, seeds: [2]maphash.Seed{maphash.MakeSeed(), maphash.MakeSeed()}}
}

func (d *digester) roleOf(column replica.Column) role {
	switch {
	case column.Key:
		return identifying
	case d.ignores(column):
		return ignored
	case d.keyless && !mayBeLostWhenOld(column.Source):
		return identifying
	}
	return compared
}

// mayBeLostWhenOld holds for the columns that a delete can lack, which so cannot tell which row it is about.
func mayBeLostWhenOld(source *change.Column) bool {
	return source != nil && (source.IsLegacyLOB() || source.Kind() == change.KindBool && !source.Nullable)
}

// add adds a row to a sorter. head has the record's flags, position and name.
func (d *digester) add(to *sorter, row replica.Row, head record, stored bool) error {
	for len(d.roles) < len(row.Values) {
		d.roles = append(d.roles, d.roleOf(d.copy.Columns()[len(d.roles)]))
	}
	r := &d.record
	r.flags, r.position, r.name, r.sums, r.values = head.flags, head.position, head.name, r.sums[:0], r.values[:0]
	d.identity = appendSized(d.identity[:0], row.Place)
	for i, value := range row.Values {
		if d.roles[i] == identifying && value.IsSet() {
			d.identity = appendValue(d.identity, i, true, value.String())
		}
		if d.roles[i] == compared || !d.keyless {
			r.sums = binary.BigEndian.AppendUint32(r.sums, d.sumOf(i, value))
		}
		d.keep(i, value, stored)
	}
	if len(r.name) > maxNameBytes {
		r.name = nil
	}
	if d.keyless && len(r.values) > maxNameBytes {
		r.values = r.values[:0]
	}
	d.encoded = r.appendTo(d.encoded[:0])
	return to.add(rowID{maphash.Bytes(d.seeds[0], d.identity), maphash.Bytes(d.seeds[1], d.identity)}, d.encoded)
}

func (d *digester) sumOf(column int, value change.Value) uint32 {
	switch {
	case d.roles[column] != compared, value.IsAbsent() && !d.keyless:
		return absentSum
	case !value.IsSet():
		return nullSum
	}
	return max(uint32(maphash.String(d.seeds[0], value.String())), nullSum+1)
}

// keep puts a value into the record if a report may need it.
func (d *digester) keep(column int, value change.Value, stored bool) {
	text := value.String()
	switch {
	case value.IsAbsent():
		return
	case stored && d.keyless && !isLegacyLOB(d.copy.Columns()[column].Source):
	case stored && d.roles[column] == identifying:
	case !d.showValues, d.roles[column] == ignored:
		return
	case len(text) > maxShownBytes:
		text = strings.ToValidUTF8(text[:maxShownBytes], "") + "…"
	}
	d.record.values = appendValue(d.record.values, column, value.IsSet(), text)
}

func isLegacyLOB(source *change.Column) bool { return source != nil && source.IsLegacyLOB() }

// sourceName turns a stored row back into the source's key, or its identity. It is "" if a mapping has made that impossible.
func (d *digester) sourceName(stored *record, wanted []string) string {
	values, columns := stored.valuesByColumn(), d.copy.Columns()
	members := make([]change.Value, len(wanted))
	for i, name := range wanted {
		at := slices.IndexFunc(columns, func(c replica.Column) bool { return c.Source != nil && c.Source.Name == name })
		value, found := values[at]
		if !found || value.IsNull() && !d.keyless {
			return ""
		}
		members[i] = value
		if value.IsNull() {
			continue
		}
		text, ok := d.copy.SourceValue(at, value.String())
		parsed, err := change.ParseValue(text)
		if !ok || err != nil {
			return ""
		}
		members[i] = parsed
	}
	return change.NewRow(wanted, members).JSON()
}

// storedName shows those of a record's values that identify it, under the copy's names.
func (d *digester) storedName(r *record) string {
	var names []string
	var members []change.Value
	values := r.valuesByColumn()
	for i, column := range d.copy.Columns() {
		if value, found := values[i]; found && (column.Key || d.keyless) {
			names, members = append(names, column.Name), append(members, value)
		}
	}
	return change.NewRow(names, members).JSON()
}
