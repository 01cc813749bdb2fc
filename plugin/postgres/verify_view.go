package postgres

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"unsafe"

	"github.com/jackc/pgx/v5"

	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/internal/sink/replica"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/change"
)

// storedView is one snapshot of a storedCopy.
type storedView struct {
	copy     *storedCopy
	tx       pgx.Tx
	position string
}

// Open implements replica.Copy.
func (c *storedCopy) Open(ctx context.Context) (replica.View, error) {
	tx, err := c.begin(ctx)
	if err != nil {
		return nil, explain(err)
	}
	c.view = &storedView{copy: c, tx: tx}
	if err := c.view.pin(ctx); err != nil {
		c.view.Close(ctx)
		return nil, explain(err)
	}
	return c.view, nil
}

// pin locks the tables before it takes the snapshot. One that ALTER TABLE rewrote in between would look empty.
func (v *storedView) pin(ctx context.Context) error {
	c := v.copy
	for _, p := range c.places {
		if !p.table.exists() {
			continue
		}
		_, err := v.tx.Exec(ctx, "LOCK TABLE "+p.label+" IN ACCESS SHARE MODE")
		if hasState(err, undefinedTable) {
			return replica.ErrAltered
		}
		if err != nil {
			return err
		}
	}
	return c.readReceipts(ctx, v.tx, func(r *receipt) {
		if r.intact && r.holder.Owner.Checkpoint == c.owner.Checkpoint && c.placeNamed(r.name) != nil {
			v.position = max(v.position, r.watermark.Position)
		}
	})
}

func (v *storedView) Position() string { return v.position }

func (v *storedView) Close(ctx context.Context) {
	_ = v.tx.Rollback(ctx) // if this fails, the pool closes the connection
	v.copy.view = nil
}

func (v *storedView) Scan(ctx context.Context, visit func(replica.Row) error) error {
	c := v.copy
	for _, p := range c.places {
		now, err := loadPlace(ctx, v.tx, p.table.name)
		if err != nil {
			return explain(err)
		}
		if !now.table.exists() {
			continue
		}
		if len(c.columns) == 0 {
			if err := c.assumeColumns(&now.table); err != nil {
				return err
			}
		}
		p.addTypes(c.columns)
		now.addTypes(c.columns)
		if !slices.Equal(p.types, now.types) {
			return replica.ErrAltered
		}
		if err := v.scan(ctx, now, visit); err != nil {
			return err
		}
	}
	return nil
}

// assumeColumns is for a source without rows, where no message shows what a mapping makes of the columns. Every stored row is extra, and needs a name.
func (c *storedCopy) assumeColumns(table *target) error {
	declared, err := declaredShape(c.inspector.settings, &c.source)
	if err != nil {
		return err
	}
	isRenamed := slices.ContainsFunc(declared.keyNames(), func(name string) bool { return !table.has(name) })
	if !isRenamed {
		for _, f := range declared.fields {
			c.columnFor(&c.source, f)
		}
		return nil
	}
	for name := range table.columns {
		if table.isInKey(name) && !slices.Contains(reservedColumns, name) {
			c.columns = append(c.columns, replica.Column{Name: name, Given: name, Key: true})
		}
	}
	return nil
}

// selectCurrent gives the copy's columns, and then whether the output has never written the row.
func (p *place) selectCurrent(columns []replica.Column, database string) string {
	var list []string
	for _, column := range columns {
		if p.table.has(column.Name) {
			list = append(list, quote(column.Name))
		} else {
			list = append(list, "NULL")
		}
	}
	isForeign, conditions := "true", []string{"true"}
	if p.table.has(positionColumn) {
		isForeign = positionColumn + " IS NULL"
	}
	if p.table.has(databaseColumn) {
		conditions = append(conditions, databaseColumn+" = "+literal(database))
	}
	for _, ended := range []string{deletedAtColumn, validToColumn} {
		if p.table.has(ended) {
			conditions = append(conditions, ended+" IS NULL")
		}
	}
	return fmt.Sprintf("SELECT %s FROM %s WHERE %s", strings.Join(append(list, isForeign), ", "), p.label, strings.Join(conditions, " AND "))
}

func (v *storedView) scan(ctx context.Context, p *place, visit func(replica.Row) error) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	result := v.tx.Conn().PgConn().ExecParams(ctx, p.selectCurrent(v.copy.columns, v.copy.source.Database), nil, nil, nil, nil)
	row := replica.Row{Place: p.label, Values: make([]change.Value, len(p.types))}
	for result.NextRow() {
		texts := result.Values()
		for i, t := range p.types {
			switch {
			case t.generated:
			case texts[i] == nil:
				row.Values[i] = change.NullValue()
			default:
				// The bytes stay as they are until the next row, and a copy would cost as much as all the rest.
				row.Values[i] = change.StringValue(t.comparable(unsafe.String(unsafe.SliceData(texts[i]), len(texts[i]))))
			}
		}
		row.Foreign = string(texts[len(p.types)]) == "t"
		if err := visit(row); err != nil {
			cancel() // or Close would read the rest
			_, _ = result.Close()
			return err
		}
	}
	if _, err := result.Close(); err != nil {
		return fmt.Errorf("cannot read %s: %w", p.label, explain(err))
	}
	return nil
}
