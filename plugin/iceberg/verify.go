package iceberg

import (
	"cmp"
	"context"
	"slices"
	"strings"

	"github.com/redpanda-data/benthos/v4/public/service"

	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/iceberg/internal/catalog"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/iceberg/internal/lake"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/internal/sink"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/internal/sink/link"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/internal/sink/replica"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/change"
)

// storedCopy is one source table's rows in its Iceberg table, as the verify command reads them. It writes nothing.
type storedCopy struct {
	destination *destination
	source      change.Table
	name        catalog.Name
	// stored has the table's columns as they were last seen.
	stored []lake.Column

	columns []replica.Column
	// compared has, for each of columns, the table's. Where the table lacks it, it has the ID 0 and the type that it would get.
	compared []lake.Column
	converts []lake.Converter
	// bound has, for each shape, the place in columns of each of the row's.
	bound map[*shape][]int

	parser change.Parser
	shapes shapes
}

// OpenCopy implements sink.Verifier.
func (d *destination) OpenCopy(ctx context.Context, _ link.Owner, from change.Table) (sink.Copy, error) {
	if err := sink.CheckEnvelopes([]change.Table{from}); err != nil {
		return nil, err
	}
	if d.settings.mode == modeHistory {
		return nil, replica.ErrNotKept
	}
	name, err := d.settings.naming.nameFor(sourceOf(&from))
	if err != nil {
		return nil, err
	}
	c := &storedCopy{destination: d, source: from, name: name, bound: map[*shape][]int{}}
	_, err = c.Open(ctx)
	return c, err
}

func (c *storedCopy) Columns() []replica.Column { return c.columns }

func (c *storedCopy) Open(ctx context.Context) (replica.View, error) {
	table, s := c.destination.lake.Table(c.name), c.destination.settings
	if err := table.Refresh(ctx); err != nil {
		return nil, err
	}
	if err := s.checkFit(table, &c.source); err != nil {
		return nil, about(&c.source, c.name, err)
	}
	view := &storedView{copy: c, table: table}
	held, err := s.receiptOf(table)
	if err != nil {
		return nil, about(&c.source, c.name, err)
	}
	if held != nil {
		if held.Source != sourceOf(&c.source) {
			return nil, about(&c.source, c.name, refuse("it holds the rows of %s", held.Source))
		}
		view.position = held.Position
	}
	if c.stored, err = table.Columns(); err != nil {
		return nil, err
	}
	for i, was := range c.compared {
		now := c.storedColumn(was.Name, was.Type)
		if now.Type != was.Type {
			return nil, replica.ErrAltered
		}
		c.compared[i] = now
	}
	return view, nil
}

func (c *storedCopy) storedColumn(name string, otherwise lake.Type) lake.Column {
	if at := slices.IndexFunc(c.stored, named(name)); at >= 0 {
		return c.stored[at]
	}
	return lake.Column{Name: name, Type: otherwise}
}

// bind adds the columns that are new.
func (c *storedCopy) bind(s *shape) []int {
	if c.bound[s] != nil {
		return c.bound[s]
	}
	places := make([]int, len(s.names()))
	for _, i := range s.inSourceOrder() {
		name := s.names()[i]
		if places[i] = slices.IndexFunc(c.compared, named(name)); places[i] >= 0 {
			continue
		}
		column := replica.Column{Name: name, Given: name, Key: slices.Contains(s.Key, i)}
		if origin := s.Origins[i]; origin >= 0 {
			column.Source = &s.source.Columns[origin]
		}
		compared := c.storedColumn(name, cmp.Or(s.declared[i], lake.String))
		places[i] = len(c.columns)
		c.columns, c.compared, c.converts = append(c.columns, column), append(c.compared, compared), append(c.converts, compared.Type.Converter())
	}
	c.bound[s] = places
	return places
}

// unfit starts the text of a value that its column cannot hold. Text holds any, and no other type's text starts like this.
const unfit = "≠"

func (c *storedCopy) textOf(column int, cell lake.Cell) change.Value {
	if cell.IsNull() {
		return change.NullValue()
	}
	return change.StringValue(c.compared[column].Type.Value(cell).String())
}

func (c *storedCopy) expected(r *row, values []change.Value) replica.Row {
	places := c.bind(r.shape)
	values = append(values[:0], make([]change.Value, len(c.columns))...)
	for i, value := range r.values {
		if value.IsAbsent() {
			continue
		}
		if cell, fits := c.converts[places[i]](value); fits {
			values[places[i]] = c.textOf(places[i], cell)
		} else {
			values[places[i]] = change.StringValue(unfit + value.String())
		}
	}
	return replica.Row{Place: c.name.String(), Values: values}
}

func (c *storedCopy) Effects(_ context.Context, batch service.MessageBatch, visit func(replica.Effect) error) error {
	defer c.parser.Reuse()
	var values []change.Value
	for i, message := range batch {
		event, err := c.parser.Parse(message)
		if err != nil {
			return sink.RefuseMessage(message, err)
		}
		if event.Op.IsNotice() {
			continue
		}
		decoded, err := c.shapes.decode(&event, modeReplica)
		if err != nil {
			return sink.Refuse(event.Table, event.Position, err)
		}
		for _, r := range []*row{decoded.old, &decoded} {
			if r == nil {
				continue
			}
			effect := replica.Effect{Row: c.expected(r, values), Removes: r.op == change.Delete, Message: i, Position: event.Position}
			if err := visit(effect); err != nil {
				return err
			}
			values = effect.Values
		}
	}
	return nil
}

func (c *storedCopy) SourceValue(column int, text string) (string, bool) {
	from := c.columns[column].Source
	if from == nil {
		return "", false
	}
	value := change.StringValue(text)
	switch from.Kind() {
	case change.KindBool, change.KindInt16, change.KindInt32, change.KindInt64, change.KindFloat32, change.KindFloat64:
		var err error
		if value, err = change.ParseValue(text); err != nil {
			return "", false
		}
	case change.KindTime, change.KindDateTime, change.KindDateTimeOffset:
		if c.compared[column].Type != lake.String {
			value = change.StringValue(withDigits(text, from.FractionDigits()))
		}
	}
	_, fits := lake.TypeOf(from.Type, false).Converter()(value)
	return string(value.AppendJSON(nil)), fits
}

// withDigits gives the seconds of a stored time the zeros that an envelope has.
func withDigits(text string, digits int) string {
	const utc = "+00:00"
	text, isInstant := strings.CutSuffix(text, utc)
	whole, fraction, _ := strings.Cut(text, ".")
	if digits > len(fraction) {
		text = whole + "." + fraction + strings.Repeat("0", digits-len(fraction))
	}
	if isInstant {
		text += utc
	}
	return text
}

// storedView is one snapshot of a storedCopy. Its files stay for the output's time_travel.
type storedView struct {
	copy     *storedCopy
	table    *lake.Table
	position string
}

func (v *storedView) Position() string { return v.position }

func (v *storedView) Close(context.Context) {}

func (v *storedView) Scan(ctx context.Context, visit func(replica.Row) error) error {
	c := v.copy
	if !v.table.Exists() {
		return nil
	}
	if len(c.columns) == 0 {
		// The source has no rows, and the extra ones still need their keys.
		declared, err := declaredShape(&c.source)
		if err != nil {
			return err
		}
		c.bind(declared)
	}
	values := make([]change.Value, len(c.compared))
	return v.table.Scan(ctx, slices.Clone(c.compared), func(cells []lake.Cell) error {
		for i, cell := range cells {
			values[i] = c.textOf(i, cell)
		}
		return visit(replica.Row{Place: c.name.String(), Values: values})
	})
}
