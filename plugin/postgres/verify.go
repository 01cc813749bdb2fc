package postgres

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/jackc/pgx/v5"
	"github.com/redpanda-data/benthos/v4/public/service"

	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/internal/sink"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/internal/sink/link"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/internal/sink/replica"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/change"
)

// storedCopy is one source table's rows in Postgres, as the verify command reads them. It writes nothing.
type storedCopy struct {
	inspector *inspector
	owner     link.Owner
	source    change.Table

	columns []replica.Column
	// places are the tables that hold the rows, in the order in which they were met.
	places []*place
	// asked finds them by settings.askedName.
	asked map[tableName]*place
	// view is the open one, if any. Its connection then serves every query, since the pool may have no other.
	view *storedView

	parser  change.Parser
	decoder decoder
	// These are used again for each batch.
	effects []replica.Effect
	values  []change.Value
}

// place is one table of a storedCopy.
type place struct {
	table target
	label string
	// declarations has each column's type as SQL writes it.
	declarations map[string]string
	// bound has, for each shape, the index of each field in storedCopy.columns.
	bound map[*shape][]int
	// types has the type by which each of storedCopy.columns is compared. It grows with them.
	types []comparedType
}

// comparedType is a column's type in a place or, where it lacks the column, the one that it would get.
type comparedType struct {
	columnType
	generated bool
}

// OpenCopy implements sink.Verifier.
func (i *inspector) OpenCopy(ctx context.Context, owner link.Owner, table change.Table) (sink.Copy, error) {
	if table.Stream.Format != change.Envelope {
		return nil, fmt.Errorf("the input sends format: %s, and this output needs format: envelope", table.Stream.Format)
	}
	mode, err := i.settings.modeFor(&table, "")
	if err != nil {
		return nil, err
	}
	if mode == modeHistory {
		return nil, replica.ErrNotKept
	}
	c := &storedCopy{inspector: i, owner: owner, source: table, asked: map[tableName]*place{}}
	c.decoder = decoder{settings: i.settings, parser: &c.parser, shapes: map[shapeID]*shape{}, recent: make([][2]recentShape, 1)}
	return c, c.inTransaction(ctx, func(tx pgx.Tx) error { return c.findPlaces(ctx, tx) })
}

// findPlaces adds the tables that are known to hold the source's rows. One that no row of the source goes to any more has only extra rows.
func (c *storedCopy) findPlaces(ctx context.Context, tx pgx.Tx) error {
	var names []tableName
	err := c.readReceipts(ctx, tx, func(r *receipt) {
		if slices.Contains(r.outputs, c.inspector.name) {
			names = append(names, r.name)
		}
	})
	if err != nil {
		return err
	}
	if name, known := c.inspector.nameFor(&c.source); known {
		names = append(names, name)
	}
	for _, name := range names {
		p, err := loadPlace(ctx, tx, name)
		if err != nil {
			return err
		}
		// A processor may lead the rows elsewhere, and the name may then be another source's.
		claim, _ := p.table.storedClaim()
		if !claim.isFor(&c.source) || c.placeNamed(name) != nil {
			continue
		}
		if err := c.add(p); err != nil {
			return err
		}
	}
	return nil
}

func (c *storedCopy) readReceipts(ctx context.Context, tx pgx.Tx, found func(*receipt)) error {
	schemas, err := receiptSchemas(ctx, tx.Conn())
	if err != nil {
		return err
	}
	var batch pgx.Batch
	for _, schema := range schemas {
		queueReceipts(&batch, schema, found, "WHERE source_schema = $2 AND source_table = $3 AND source_database = $4", c.source.Schema, c.source.Name, c.source.Database)
	}
	return tx.SendBatch(ctx, &batch).Close()
}

const selectDeclarations = `SELECT attname, format_type(atttypid, atttypmod) FROM pg_attribute WHERE attnum > 0 AND NOT attisdropped AND attrelid = ` + tableOID

func loadPlace(ctx context.Context, tx pgx.Tx, name tableName) (*place, error) {
	p := &place{table: target{name: name}, label: name.String(), declarations: map[string]string{}, bound: map[*shape][]int{}}
	var batch pgx.Batch
	p.table.queueLoad(&batch)
	batch.Queue(selectDeclarations, name.schema, name.table).Query(func(rows pgx.Rows) error {
		var column, declaration string
		_, err := pgx.ForEachRow(rows, []any{&column, &declaration}, func() error {
			p.declarations[column] = declaration
			return nil
		})
		return err
	})
	return p, tx.SendBatch(ctx, &batch).Close()
}

func (c *storedCopy) placeNamed(name tableName) *place {
	if i := slices.IndexFunc(c.places, func(p *place) bool { return p.table.name == name }); i >= 0 {
		return c.places[i]
	}
	return nil
}

// add refuses a table that the output would.
func (c *storedCopy) add(p *place) error {
	claim, err := claimTable(c.inspector.settings, &p.table, &c.source, true)
	if err != nil {
		return err
	}
	if claim.Mode == modeHistory {
		return replica.ErrNotKept
	}
	c.places = append(c.places, p)
	return nil
}

func (c *storedCopy) placeFor(ctx context.Context, source *change.Table, message *service.Message) (*place, error) {
	asked, err := c.inspector.settings.askedName(source, message)
	if known := c.asked[asked]; known != nil || err != nil {
		return known, err
	}
	name := c.inspector.settings.fit(source, asked)
	if c.placeNamed(name) == nil {
		err = c.inTransaction(ctx, func(tx pgx.Tx) error {
			p, err := loadPlace(ctx, tx, name)
			if err != nil {
				return err
			}
			return c.add(p)
		})
	}
	c.asked[asked] = c.placeNamed(name)
	return c.asked[asked], err
}

func (c *storedCopy) Columns() []replica.Column { return c.columns }

// columnFor returns a field's index in c.columns, and adds it if it is new.
func (c *storedCopy) columnFor(source *change.Table, f field) int {
	at := slices.IndexFunc(c.columns, func(column replica.Column) bool { return column.Name == f.name })
	if at >= 0 {
		return at
	}
	column := replica.Column{Name: f.name, Given: f.given, Key: f.key}
	if f.rank < len(source.Columns) {
		column.Source = &source.Columns[f.rank]
	}
	c.columns = append(c.columns, column)
	return len(c.columns) - 1
}

func (c *storedCopy) bind(p *place, s *shape) []int {
	if p.bound[s] == nil {
		p.bound[s] = make([]int, len(s.fields))
		for _, i := range s.ranked() {
			p.bound[s][i] = c.columnFor(s.source, s.fields[i])
		}
		p.addTypes(c.columns)
	}
	return p.bound[s]
}

func (p *place) addTypes(columns []replica.Column) {
	for _, each := range columns[len(p.types):] {
		p.types = append(p.types, p.typeOf(each))
	}
}

func (p *place) typeOf(wanted replica.Column) comparedType {
	if has, found := p.table.columns[wanted.Name]; found {
		return comparedType{has.columnType, has.generated && !wanted.Key}
	}
	if wanted.Source == nil {
		return comparedType{columnType: textType}
	}
	return comparedType{columnType: typeFor(wanted.Source.Type, wanted.Key)}
}

// Effects implements sink.Copy.
func (c *storedCopy) Effects(ctx context.Context, batch service.MessageBatch, visit func(replica.Effect) error) error {
	c.parser.Reuse()
	c.effects, c.values = c.effects[:0], c.values[:0]
	pending := casts{}
	way := &route{source: &c.source}
	for i, message := range batch {
		c.decoder.rows = c.decoder.rows[:0]
		if err := c.decoder.decode(routedMessage{message, way}); err != nil {
			return err
		}
		if len(c.decoder.rows) == 0 || c.decoder.rows[0].op.IsNotice() {
			continue
		}
		r := &c.decoder.rows[0]
		p, err := c.placeFor(ctx, r.shape.source, message)
		if err != nil {
			return err
		}
		if len(r.shape.source.Key) == 0 {
			if err := checkOldRow(r); err != nil {
				return err
			}
		}
		if r.extra != nil && r.extra.old != nil {
			c.addEffect(p, r.extra.old, i, pending)
		}
		c.addEffect(p, r, i, pending)
	}
	if err := c.castAll(ctx, pending); err != nil {
		return err
	}
	for _, effect := range c.effects {
		if err := visit(effect); err != nil {
			return err
		}
	}
	return nil
}

// addEffect leaves to `pending` the values that only Postgres can judge.
func (c *storedCopy) addEffect(p *place, r *row, message int, pending casts) {
	bound := c.bind(p, r.shape)
	start := len(c.values)
	c.values = slices.Grow(c.values, len(c.columns))[:start+len(c.columns)]
	values := c.values[start:]
	clear(values)
	for i, v := range r.values {
		f, at := &r.shape.fields[i], bound[i]
		t := p.types[at]
		if t.generated {
			continue
		}
		if values[at] = v; !v.IsSet() {
			continue
		}
		text := t.input(v, f.declared)
		stored, known := "", r.asDeclared && t.columnType == f.declared || t.holds(v, f.key)
		if known {
			stored, known = t.asStored(text)
		}
		if !known {
			stored = text
			pending.add(p.declarations[f.name], t.columnType, &values[at])
		}
		values[at] = change.StringValue(stored)
	}
	c.effects = append(c.effects, replica.Effect{
		Row: replica.Row{Place: p.label, Values: values}, Removes: r.op == change.Delete, Message: message, Position: r.position,
	})
}

// casts has the values that Postgres is to convert, by their column's type. Each holds its input until then.
type casts map[castType][]*change.Value

type castType struct {
	declaration string
	columnType  columnType
}

// add passes over a column that the table lacks.
func (c casts) add(declaration string, t columnType, value *change.Value) {
	if declaration != "" {
		c[castType{declaration, t}] = append(c[castType{declaration, t}], value)
	}
}

func (c *storedCopy) castAll(ctx context.Context, pending casts) error {
	for to, values := range pending {
		if err := c.cast(ctx, to, values); err != nil {
			return err
		}
	}
	return nil
}

// cast leaves a value that Postgres refuses as it is. No stored one is equal to it, which is right.
func (c *storedCopy) cast(ctx context.Context, to castType, values []*change.Value) error {
	texts := make([]string, len(values))
	for i, value := range values {
		texts[i] = value.String()
	}
	// format gives a value as the wire does, which a cast to text does not for every type.
	query := fmt.Sprintf("SELECT format('%%s', v::%s) FROM unnest($1::text[]) WITH ORDINALITY s (v, n) ORDER BY n", to.declaration)
	err := c.inTransaction(ctx, func(tx pgx.Tx) (err error) {
		rows, _ := tx.Query(ctx, query, texts) // CollectRows returns the error
		texts, err = pgx.CollectRows(rows, pgx.RowTo[string])
		return err
	})
	switch refused := isAboutRow(err); {
	case refused && len(values) > 1:
		return errors.Join(c.cast(ctx, to, values[:len(values)/2]), c.cast(ctx, to, values[len(values)/2:]))
	case refused:
		return nil
	case err != nil:
		return err
	}
	for i, text := range texts {
		*values[i] = change.StringValue(to.columnType.comparable(text))
	}
	return nil
}

// inTransaction rolls back at its end. Inside an open view it is a savepoint.
func (c *storedCopy) inTransaction(ctx context.Context, use func(pgx.Tx) error) error {
	begin := c.begin
	if c.view != nil {
		begin = c.view.tx.Begin
	}
	tx, err := begin(ctx)
	if err != nil {
		return explain(err)
	}
	defer func() { _ = tx.Rollback(ctx) }() // if this fails, the pool closes the connection
	return explain(use(tx))
}

// beginReading fixes how values are written, and has a policy that would hide rows raise an error instead. It takes no snapshot yet.
const beginReading = `BEGIN ISOLATION LEVEL REPEATABLE READ; SET LOCAL TimeZone = 'UTC'; SET LOCAL DateStyle = 'ISO, YMD'; SET LOCAL extra_float_digits = 3;
	SET LOCAL bytea_output = 'hex'; SET LOCAL row_security = off; SET LOCAL statement_timeout = 0; SET LOCAL idle_in_transaction_session_timeout = 0;
	SET LOCAL lock_timeout = '1min'`

func (c *storedCopy) begin(ctx context.Context) (pgx.Tx, error) {
	return c.inspector.pool.BeginTx(ctx, pgx.TxOptions{BeginQuery: beginReading})
}
