package iceberg

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/redpanda-data/benthos/v4/public/service"

	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/iceberg/internal/catalog"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/iceberg/internal/lake"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/internal/sink"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/internal/sink/link"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/change"
)

// shape is what the rows with the same columns have in common.
type shape struct {
	sink.Shape
	source *change.Table
	// isOld tells that the rows only say which stored row goes.
	isOld bool
	// Only the names of these may be used.
	like, keyLike change.Row
	// declared has the source's type for each of the row's columns, and the zero Type for one that a mapping made.
	declared []lake.Type
	// places has, for each column of the table that is being written, its place in the row or -1.
	places []int
}

func newShape(from *change.Table, like, keyLike change.Row, isOld bool) (*shape, error) {
	if err := checkColumnNames(like.Names()); err != nil {
		return nil, err
	}
	ties, err := sink.ShapeOf(from, like.Names(), keyLike.Names())
	if err != nil {
		return nil, err
	}
	s := &shape{Shape: ties, source: from, isOld: isOld, like: like, keyLike: keyLike, declared: make([]lake.Type, len(ties.Origins))}
	for i, origin := range ties.Origins {
		if origin >= 0 {
			s.declared[i] = lake.TypeOf(from.Columns[origin].Type, slices.Contains(ties.Key, i))
		}
	}
	return s, nil
}

// declaredShape is that of a row with all the source's columns.
func declaredShape(from *change.Table) (*shape, error) {
	names := sink.ColumnNames(from)
	return newShape(from, change.NewRow(names, make([]change.Value, len(names))), change.Row{}, false)
}

func checkColumnNames(names []string) error {
	for _, name := range names {
		if name == "" || strings.HasPrefix(strings.ToLower(name), ownPrefix) {
			return fmt.Errorf("a column cannot be named %q, since the output's own start with %s; rename it in a mapping, or exclude it", name, ownPrefix)
		}
	}
	return nil
}

func (s *shape) names() []string { return s.like.Names() }

func (s *shape) keyNames() (names []string) {
	for _, at := range s.Key {
		names = append(names, s.names()[at])
	}
	return names
}

// shapes makes each shape once.
type shapes []*shape

func (known *shapes) of(from *change.Table, like, keyLike change.Row, isOld bool) (*shape, error) {
	for _, s := range slices.Backward(*known) {
		if s.source == from && s.isOld == isOld && s.like.SameColumns(like) && s.keyLike.SameColumns(keyLike) {
			return s, nil
		}
	}
	s, err := newShape(from, like, keyLike, isOld)
	if err == nil {
		*known = append(*known, s)
	}
	return s, err
}

// row is a message with a row, or the end of a snapshot.
type row struct {
	op        change.Op
	position  string
	shape     *shape
	values    []change.Value
	allCopies bool
	// masked tells that the key's values in the row are not those in the message's key object.
	masked bool
	// old is the row that an update replaces in a replica without a key.
	old *row
	// commitTime and before are for a history, and began is on the end of a snapshot.
	commitTime, before, began string
}

// value returns that of one of the table's columns.
func (r *row) value(column int) change.Value {
	if at := r.shape.places[column]; at >= 0 {
		return r.values[at]
	}
	return change.Value{}
}

// decode takes an event that has a row, or ends a snapshot.
func (known *shapes) decode(event *change.Event, mode string) (r row, err error) {
	from, given := event.Table, event.Row()
	r = row{op: event.Op, position: event.Position, values: given.Values(), allCopies: event.AllCopies, began: event.Began}
	if event.Op == change.SnapshotEnd {
		r.shape, err = declaredShape(from)
		return r, err
	}
	if r.shape, err = known.of(from, given, event.Key, mode == modeReplica && event.Op == change.Delete); err != nil {
		return r, err
	}
	for i, at := range r.shape.KeyObject {
		r.masked = r.masked || r.values[at] != event.Key.Values()[i]
	}
	isUpdate := event.Op == change.Update || event.Op == change.Upsert
	switch {
	case mode == modeHistory:
		r.commitTime = event.CommitTime
		if isUpdate {
			r.before = event.Before.JSON()
		}
	case len(from.Key) > 0 || !isUpdate && event.Op != change.Delete:
	case !event.Before.Exists():
		err = errors.New(`the message lacks its "before" field, by which a table without a key finds the row; keep it in the mapping, and change it as you change "after"`)
	case isUpdate:
		r.old = &row{op: change.Delete, position: event.Position, values: event.Before.Values()}
		r.old.shape, err = known.of(from, event.Before, event.Key, true)
	}
	return r, err
}

// part is the messages that become one commit: those of one table, from one reader, with one key.
type part struct {
	name catalog.Name
	// source is as the first message describes it.
	source *change.Table
	// input is nil, and tenure zero, for messages that have been through a disk or a network.
	input  link.Input
	tenure change.Tenure
	rows   []row
	shapes shapes
	// isWritten tells that the table has the rows.
	isWritten bool
}

// continues reports whether a message of the part's table can be in the same commit.
func (p *part) continues(from *change.Table, input link.Input, tenure change.Tenure) bool {
	if input != p.input || tenure != p.tenure {
		return false
	}
	return from == p.source || slices.Equal(from.Key, p.source.Key) && from.Stream.Replay == p.source.Stream.Replay
}

// router cuts a batch into parts.
type router struct {
	settings *settings
	parser   *change.Parser
	// room is for the rows of the first part, which mostly has nearly all.
	room []row
	// parts are in the order of their first messages.
	parts []*part
	open  map[source]*part
}

func (r *router) add(message *service.Message) error {
	event, err := r.parser.Parse(message)
	if err != nil {
		return sink.RefuseMessage(message, err)
	}
	if event.Op.IsNotice() && event.Op != change.SnapshotEnd {
		return nil
	}
	p, err := r.partFor(event.Table, message)
	if err != nil {
		return sink.Refuse(event.Table, "", err)
	}
	decoded, err := p.shapes.decode(&event, r.settings.mode)
	if err != nil {
		return sink.Refuse(event.Table, event.Position, err)
	}
	p.rows = append(p.rows, decoded)
	return nil
}

func (r *router) partFor(from *change.Table, message *service.Message) (*part, error) {
	input, _ := link.InputOf(message.Context())
	tenure, _ := change.TenureOf(message.Context())
	id := sourceOf(from)
	if p := r.open[id]; p != nil && p.continues(from, input, tenure) {
		return p, nil
	}
	name, err := r.settings.naming.nameFor(id)
	if err != nil {
		return nil, err
	}
	if err := r.settings.naming.checkSteady(id, message); err != nil {
		return nil, err
	}
	p := &part{name: name, source: from, input: input, tenure: tenure, rows: r.room}
	r.room = nil
	r.parts, r.open[id] = append(r.parts, p), p
	return p, nil
}
