package postgres

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/internal/sink"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/change"
)

// While ALTER TABLE waits for a reader to finish, every later reader waits behind it. So it gives up soon.
const (
	// alterPatience is above the second after which Postgres has an autovacuum give way.
	alterPatience = 1500 * time.Millisecond
	// alterPause is the least time between two tries of a change that the rows need.
	alterPause = 3 * time.Second
	// These are the same for a change that the rows can do without.
	optionalPatience = 100 * time.Millisecond
	optionalPause    = 5 * time.Minute
)

// evolve creates or alters the table so that it can take the groups' rows.
func (w *tableWriter) evolve(ctx context.Context, list ...*group) error {
	for _, g := range list {
		if err := w.create(ctx, g); err != nil {
			return err
		}
		if err := w.fitColumns(ctx, g); err != nil {
			return err
		}
		if err := w.fitIdentity(ctx, g); err != nil {
			return err
		}
	}
	return nil
}

func (w *tableWriter) declaredShape(source *change.Table) (*shape, error) {
	declared, err := declaredShape(w.settings, source)
	if err != nil {
		return nil, sink.Refuse(source, "", err)
	}
	return declared, nil
}

// create does nothing if the table exists.
func (w *tableWriter) create(ctx context.Context, g *group) error {
	if w.table.exists() {
		return nil
	}
	// A delete or the end of a snapshot does not show what a mapping makes of the columns.
	if g.keyOnly || g.rows == nil {
		declared, err := w.declaredShape(g.shape.source)
		if err != nil {
			return err
		}
		g = &group{shape: declared}
	}
	changes, err := w.columnChanges(g)
	if err != nil {
		return err
	}
	var definitions []string
	for _, c := range changes {
		definitions = append(definitions, c.definition)
	}
	if key := w.identity(g.shape); len(key) > 0 && w.claim.Mode != modeSCD2 {
		definitions = append(definitions, "PRIMARY KEY ("+quoteAll(key)+")")
	}
	err = w.alter(ctx, fmt.Sprintf("CREATE TABLE %s (%s)", w.table.name, strings.Join(definitions, ", ")), w.claim.statement(w.table.name))
	if err != nil {
		return err
	}
	if w.settings.table == nil && w.table.name.table != w.settings.style(w.source.Name) {
		w.tx.output.warnOnce(fmt.Sprintf("%s: Postgres cannot hold the table's name, so it is %s there.", w.source, w.table.name))
	}
	return w.fitIdentity(ctx, g)
}

// columnChange is a column to add or to widen.
type columnChange struct {
	// definition is for CREATE TABLE, and action for ALTER TABLE.
	definition, action string
	// optional tells that the rows at hand can do without it.
	optional bool
	// respelled names a column that rows are found by, if its values become text in Postgres's spelling, which is not the source's.
	respelled string
}

func addition(name, sqlType string) columnChange {
	definition := quote(name) + " " + sqlType
	return columnChange{definition: definition, action: "ADD COLUMN " + definition}
}

func widening(name string, from, to columnType) columnChange {
	action := "ALTER COLUMN " + quote(name) + " TYPE " + to.String()
	switch {
	case from.family == booleans && to.family == integers:
		action += " USING " + quote(name) + "::integer"
	case from.padded && !to.padded:
		// A cast would strip the padding, which the source keeps.
		action += " USING textin(bpcharout(" + quote(name) + "))"
	}
	return columnChange{action: action}
}

func (w *tableWriter) fitColumns(ctx context.Context, g *group) error {
	changes, err := w.columnChanges(g)
	if err != nil {
		return err
	}
	var needed, optional, statements []string
	for _, c := range changes {
		if c.respelled != "" {
			if err := w.requireAlone(ctx, "the column "+quote(c.respelled)+" needs the type text"); err != nil {
				return err
			}
		}
		if c.optional {
			optional = append(optional, c.action)
		} else {
			needed = append(needed, c.action)
		}
	}
	if needed != nil {
		statements = append(statements, w.alteration(needed...))
	}
	if w.table.comment == "" {
		statements = append(statements, w.claim.statement(w.table.name))
		if w.claim.Mode != modeHistory {
			w.tx.output.warnOnce(fmt.Sprintf("%s becomes the %s of %s. It gets the column %s, and each snapshot removes the rows that the source does not have.",
				w.table.name, w.claim.Mode, w.source, positionColumn))
		}
	}
	if err := w.alter(ctx, statements...); err != nil || optional == nil {
		return err
	}
	return w.alterIfFree(ctx, w.alteration(optional...))
}

func (w *tableWriter) alteration(actions ...string) string {
	return "ALTER TABLE " + w.table.name.String() + " " + strings.Join(actions, ", ")
}

func (w *tableWriter) columnChanges(g *group) (changes []columnChange, _ error) {
	for _, i := range g.shape.ranked() {
		f := g.shape.fields[i]
		has := w.table.columns[f.name]
		if has.generated || g.keyOnly && !f.key {
			continue
		}
		needs, forValue, err := w.typeNeeded(has.columnType, f, g.rows, i)
		switch {
		case err != nil:
			return nil, err
		case needs == has.columnType:
		case has.family != unknown:
			widened := widening(f.name, has.columnType, needs)
			widened.optional = !forValue && needs.family == has.family
			if (f.key || w.isKeyless()) && needs.family == texts && has.family != texts && has.family != integers {
				widened.respelled = f.name
			}
			changes = append(changes, widened)
		default:
			if err := w.checkNewName(g.shape, f); err != nil {
				return nil, err
			}
			changes = append(changes, addition(f.name, needs.String()))
		}
	}
	for _, own := range w.ownColumns() {
		if !w.table.has(own.name) {
			added := addition(own.name, own.definition)
			// A history that was there before this column goes on also if the user may not alter it.
			added.optional = own.name == passColumn && w.table.comment != ""
			changes = append(changes, added)
		}
	}
	return changes, nil
}

// checkNewName looks at a column that is about to be added under another name than the messages give it.
func (w *tableWriter) checkNewName(s *shape, f field) error {
	if f.name != w.settings.style(f.given) {
		w.tx.output.warnOnce(fmt.Sprintf("%s: the column %s cannot have that name in Postgres, so it is %s there.", w.source, quote(f.given), quote(f.name)))
	}
	if w.settings.snakeCase && w.table.has(f.given) && !slices.Contains(s.names(), f.given) && !slices.Contains(reservedColumns, f.given) {
		return sink.Refuse(w.source, "", fmt.Errorf("%s has the source's names, and a new column for each would leave the old rows without values. "+
			"Set names: source, or rename the columns as in ALTER TABLE %[1]s RENAME %s TO %s", w.table.name, quote(f.given), quote(f.name)))
	}
	return nil
}

// typeNeeded returns the type for field i of the rows, and whether one of their values needs it.
// A type that the user chose only grows, and only for such a value.
func (w *tableWriter) typeNeeded(has columnType, f field, rows []*row, i int) (needs columnType, forValue bool, _ error) {
	ours := w.claim.Created || has.family == unknown
	needs = has
	if ours {
		needs = has.widen(f.declared)
	}
	covered := has.covers(f.declared)
	for _, r := range rows {
		if covered && r.asDeclared {
			continue
		}
		v := r.values[i]
		forValue = forValue || !has.holds(v, f.key)
		if needs.holds(v, f.key) {
			continue
		}
		wider := needs.widenFor(v, f)
		switch {
		case ours || wider.family == needs.family:
			needs = wider
		case f.key:
			return has, false, sink.Refuse(w.source, r.position, fmt.Errorf("the key column %s of %s is %s, which cannot hold one of its values exactly, "+
				"so two rows could become one. Change its type to %s", quote(f.name), w.table.name, has, wider))
		default:
			w.suspect = f.name
		}
	}
	return needs, forValue, nil
}

// widenFor returns a type that also holds a field's value.
func (t columnType) widenFor(v change.Value, f field) columnType {
	wider := t.widen(f.declared)
	if !wider.holds(v, f.key) {
		wider = wider.widen(ownType(v))
	}
	if !wider.holds(v, f.key) {
		return textType
	}
	return wider
}

// alter runs statements that the rows need, and describes the table anew.
func (w *tableWriter) alter(ctx context.Context, statements ...string) error {
	if len(statements) == 0 {
		return nil
	}
	script := strings.Join(statements, "; ")
	err := w.runScript(ctx, script, alterPatience)
	switch {
	case hasState(err, lockNotAvailable):
		w.record.notBefore = time.Now().Add(alterPause)
		return sink.Fail(w.source, "", fmt.Errorf("cannot make %s fit the source while another session's transaction uses it. "+
			"End that transaction; pg_stat_activity shows whose it is. It needs: %s", w.table.name, script))
	case err != nil:
		return failure(w.source, "", fmt.Errorf("cannot make %s fit the source: %w. It needs: %s", w.table.name, explain(err), script))
	}
	return w.reload(ctx, script)
}

// alterIfFree goes on without the change if a view, a reader or a missing right is in its way.
func (w *tableWriter) alterIfFree(ctx context.Context, script string) error {
	if time.Now().Before(w.record.postponed) {
		return nil
	}
	refusal, err := w.tx.tryAlone(ctx, func() error { return w.runScript(ctx, script, optionalPatience) })
	if err != nil {
		return w.failure(nil, err)
	}
	if refusal == nil {
		return w.reload(ctx, script)
	}
	w.record.postponed = time.Now().Add(optionalPause)
	w.tx.output.warnOnce(fmt.Sprintf("%s: the values that fit %s go on, but it cannot follow the source for now: %v. It needs: %s", w.source, w.table.name, explain(refusal), script))
	return nil
}

func (w *tableWriter) runScript(ctx context.Context, script string, patience time.Duration) error {
	if w.isConstrained {
		// A table cannot be altered while checks on it are outstanding.
		script = "SET CONSTRAINTS ALL IMMEDIATE; " + script + "; " + w.tx.constraintTiming()
	}
	return w.tx.exec(ctx, fmt.Sprintf("SET LOCAL lock_timeout = %d; %s; SET LOCAL lock_timeout TO DEFAULT", patience.Milliseconds(), script))
}

func (w *tableWriter) reload(ctx context.Context, script string) error {
	w.tx.output.log.Infof("%s: %s", w.source, script)
	w.table.queueLoad(&w.tx.queued)
	if err := w.tx.send(ctx); err != nil {
		return w.failure(nil, err)
	}
	return nil
}
