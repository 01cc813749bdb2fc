package postgres

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/internal/sink"
)

// identity returns the columns by which the table's rows are found. A replica without a key has none.
func (w *tableWriter) identity(s *shape) []string { return w.claim.identity(s) }

func (c claim) identity(s *shape) []string {
	switch {
	case c.Mode == modeHistory:
		return append(c.keyColumns(s), positionColumn)
	case c.Mode == modeSCD2:
		return append(c.keyColumns(s), validFromColumn)
	case len(s.key) == 0:
		return nil
	}
	return c.keyColumns(s)
}

// keyColumns returns those that tell one row of the sources from another.
func (c claim) keyColumns(s *shape) []string {
	if c.Merged {
		return append([]string{databaseColumn}, s.keyNames()...)
	}
	return s.keyNames()
}

// isIndexed reports whether the table has the index that its layout needs on an identity.
func (t *target) isIndexed(identity []string) bool {
	if len(identity) == 0 || t.isUnique(identity) && !slices.Contains(identity, validFromColumn) {
		return true
	}
	return slices.ContainsFunc([]*index{t.ownIndex(keyIndex), t.ownIndex(versionsIndex)}, func(own *index) bool {
		return own != nil && sameSet(own.columns, identity)
	})
}

// primaryKey returns nil if there is none.
func (t *target) primaryKey() *index {
	if len(t.indexes) > 0 && t.indexes[0].primary {
		return &t.indexes[0]
	}
	return nil
}

// isInKey reports whether the table's rows are found by the column.
func (t *target) isInKey(name string) bool {
	return slices.ContainsFunc([]*index{t.primaryKey(), t.ownIndex(keyIndex), t.ownIndex(versionsIndex)}, func(key *index) bool {
		return key != nil && slices.Contains(key.columns, name)
	})
}

// fitIdentity gives the table the indexes by which a group's rows are found.
func (w *tableWriter) fitIdentity(ctx context.Context, g *group) error {
	s := g.shape
	if s.fields == nil && !w.isKeyless() {
		return nil
	}
	var err error
	switch {
	case w.claim.Created && w.keyHasChanged(s):
		w.record.rekeyed = true
		err = w.rekey(ctx, s, nil)
	case w.table.isIndexed(w.identity(s)):
	case w.claim.Mode == modeSCD2 && w.table.ownIndex(versionsIndex) == nil:
		err = w.alter(ctx, w.versionIndexes(s)...)
	default:
		err = w.followMapping(ctx, s)
	}
	if err == nil && w.isKeyless() && s.fields != nil && w.table.ownIndex(rowsIndex) == nil {
		return w.fitRowsIndex(ctx, s, false)
	}
	return err
}

// keyHasChanged reports whether the source's key is not the one that the table was made for.
func (w *tableWriter) keyHasChanged(s *shape) bool {
	switch {
	case w.claim.Key != nil:
		return !sameSet(w.claim.Key, s.source.Key)
	// The first release stored no key, and kept no replica without one.
	case w.isKeyless():
		return true
	}
	return !w.table.isIndexed(w.identity(s)) && !s.keyIsRenamed
}

// followMapping mends a table that the output created empty, with the source's names, before a row showed that a mapping renames the key.
func (w *tableWriter) followMapping(ctx context.Context, s *shape) error {
	var empty bool
	if w.claim.Created {
		var err error
		if empty, err = w.tx.ask(ctx, "SELECT NOT EXISTS (SELECT FROM "+w.table.name.String()+")"); err != nil {
			return w.failure(nil, err)
		}
	}
	if !empty {
		return sink.Refuse(w.source, "", lacksIndex(w.table.name, w.identity(s)))
	}
	declared, err := w.declaredShape(s.source)
	if err != nil {
		return err
	}
	return w.rekey(ctx, s, slices.DeleteFunc(declared.names(), func(name string) bool {
		return !w.table.has(name) || slices.Contains(s.names(), name)
	}))
}

func lacksIndex(table tableName, identity []string) error {
	return fmt.Errorf("%s has no primary key or unique index on (%s), which identifies these rows. Add one that is not deferrable; "+
		"or, if a mapping renames the key, rename it alike in key, before and after", table, quoteAll(identity))
}

// rekey gives a table that the output made the identity of a shape, and drops the columns in `unused`.
func (w *tableWriter) rekey(ctx context.Context, s *shape, unused []string) error {
	if err := w.requireAlone(ctx, fmt.Sprintf("the table's key is (%s)", quoteAll(s.source.Key))); err != nil {
		return err
	}
	table := w.table
	var statements, actions, oldIdentity []string
	for _, each := range table.indexes {
		switch {
		case each.primary:
			actions = append(actions, "DROP CONSTRAINT "+quote(each.name))
			for _, name := range each.columns {
				if !slices.Contains(unused, name) && name != databaseColumn {
					actions = append(actions, "ALTER COLUMN "+quote(name)+" DROP NOT NULL")
				}
			}
		case strings.HasPrefix(each.name, ownIndex):
			statements = append(statements, "DROP INDEX "+table.name.beside(each.name).String())
		default:
			continue
		}
		if each.identifies {
			oldIdentity = each.columns
		}
	}
	for _, name := range unused {
		actions = append(actions, "DROP COLUMN "+quote(name))
	}
	if actions != nil {
		statements = append(statements, w.alteration(actions...))
	}
	w.claim.Key = append([]string{}, s.source.Key...)
	statements = append(slices.Concat(statements, w.newIndexes(s, oldIdentity)), w.claim.statement(table.name))
	w.noteRemoved()

	err := w.alter(ctx, statements...)
	if hasState(err, constraintViolation) {
		return sink.Refuse(w.source, "", fmt.Errorf("the source's key is now (%s), which does not tell apart the rows that %s has. "+
			"Run connect mssql-cdc reset --to snapshot; the table then follows", quoteAll(s.source.Key), table.name))
	}
	return err
}

// newIndexes returns the statements that index a new identity. If a snapshot is on its way, the rows that stand against that go.
func (w *tableWriter) newIndexes(s *shape, oldIdentity []string) (statements []string) {
	table, identity, reloads := w.table, w.identity(s), s.source.Stream.FromSnapshot
	columns := quoteAll(identity)
	switch {
	case len(identity) == 0:
		return nil
	case w.claim.Mode == modeSCD2 && reloads:
		return append([]string{closeVersions(table.name)}, w.versionIndexes(s)...)
	case w.claim.Mode == modeSCD2:
		return w.versionIndexes(s)
	case w.claim.Mode == modeHistory && (oldIdentity == nil || !isSubset(oldIdentity, identity)):
		return []string{fmt.Sprintf("CREATE INDEX %s ON %s (%s)", table.indexName(keyIndex, identity), table.name, columns)}
	}
	if w.claim.Mode == modeReplica && reloads {
		statements = append(statements, fmt.Sprintf(`DELETE FROM %[1]s WHERE ctid IN (SELECT place FROM (SELECT ctid AS place, row_number() OVER `+
			`(PARTITION BY %[2]s ORDER BY %[3]s DESC) AS n FROM %[1]s WHERE ROW(%[2]s) IS NOT NULL) ranked WHERE n > 1)`, table.name, columns, storedPosition))
	}
	// A history, and a replica that keeps deleted rows, keep also those that lack the new key.
	if w.claim.Mode == modeHistory || w.settings.softDeletes {
		return append(statements, fmt.Sprintf("CREATE UNIQUE INDEX %s ON %s (%s)", table.indexName(keyIndex, identity), table.name, columns))
	}
	if reloads {
		statements = append(statements, fmt.Sprintf("DELETE FROM %s WHERE NOT ROW(%s) IS NOT NULL", table.name, columns))
	}
	return append(statements, w.alteration("ADD PRIMARY KEY ("+columns+")"))
}

func (w *tableWriter) versionIndexes(s *shape) []string {
	table, key := w.table, w.claim.keyColumns(s)
	return []string{
		fmt.Sprintf("CREATE UNIQUE INDEX %s ON %s (%s) WHERE %s IS NULL", table.indexName(currentIndex, key), table.name, quoteAll(key), validToColumn),
		fmt.Sprintf("CREATE INDEX %s ON %s (%s)", table.indexName(versionsIndex, key), table.name, quoteAll(w.identity(s))),
	}
}
