package engine

import (
	"strings"

	"github.com/benthosmssqlcdc/benthos-mssql-cdc/tests/standin/internal/sqlerr"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/tests/standin/internal/syntax"
)

// naming is how a database's collation matches the names of schemas, objects, columns and capture instances.
type naming struct{ caseSensitive bool }

// fold gives the key under which a name is found.
func (n naming) fold(name string) string {
	if n.caseSensitive {
		return strings.TrimRight(name, " ")
	}
	return fold(name)
}

func (n naming) key(name objectName) objectName {
	return objectName{n.fold(name.schema), n.fold(name.name)}
}

func (n naming) same(a, b string) bool { return a == b || !n.caseSensitive && strings.EqualFold(a, b) }

func (n naming) findColumn(columns []column, name string) *column {
	for i := range columns {
		if n.same(columns[i].name, name) {
			return &columns[i]
		}
	}
	return nil
}

func (c *catalog) names() naming { return naming{!c.collation.IgnoresCase()} }
func (s *Session) names() naming { return s.contents.catalog.names() }

// tableNamed gives nil if there is no such user table.
func (c *catalog) tableNamed(name objectName) *table { return c.tables[c.names().key(name)] }

func (c *captureCatalog) objectNamed(name objectName) captureObject {
	return c.objects[c.names.key(name)]
}

func (c *captureCatalog) instanceNamed(name string) (number int, exists bool) {
	number, exists = c.byName[c.names.fold(name)]
	return number, exists
}

// rename runs sp_rename. The new name is taken as it is, so brackets become part of it.
func (s *Session) rename(in *invocation) {
	parts, newName, kind := syntax.NameParts(in.text("@objname")), in.text("@newname"), fold(in.text("@objtype"))
	s.changeCatalog(func(d definer) {
		if kind == "" || kind == "object" {
			if t := d.catalog.tableNamed(d.nameFromParts(parts)); t != nil {
				d.renameTable(t, newName)
				return
			}
		}
		if kind != "" && kind != "column" || len(parts) < 2 {
			panic(sqlerr.Unmodelled("sp_rename of anything but a table or a column that exists"))
		}
		d.renameColumn(d.mustFindTable(d.nameFromParts(parts[:len(parts)-1])).clone(), parts[len(parts)-1], newName)
	})
	s.out.Message(sqlerr.Statement(15477, "Caution: Changing any part of an object name could break scripts and stored procedures.").Level(0, 1))
}

func nameInUse(name, kind string) *sqlerr.Error {
	return sqlerr.Statement(15335, "Error: The new name '%s' is already in use as a %s name and would cause a duplicate that is not permitted.", name, kind).Level(11, 1)
}

func (d definer) renameTable(t *table, newName string) {
	delete(d.catalog.tables, t.names.key(t.objectName))
	t = t.clone()
	t.name = newName
	if d.catalog.tableNamed(t.objectName) != nil {
		panic(nameInUse(newName, "object"))
	}
	d.putTable(t)
}

func (d definer) renameColumn(t *table, oldName, newName string) {
	col := t.mustFindColumn(oldName)
	for _, number := range d.capture.byTable[t.id] {
		if d.capture.instances[number].position(col.slot) >= 0 {
			panic(sqlerr.Statement(4928, "Cannot alter column '%s' because it is 'REPLICATED'.", col.name))
		}
	}
	if other := t.names.findColumn(t.columns, newName); other != nil && other != col {
		panic(nameInUse(newName, "COLUMN"))
	}
	col.name = newName
	// Formulas and filters name their columns, so compiling them finds one that has lost its own.
	d.newRowBuilder(t)
	d.editTable(t, noRows(t))
	d.putTable(t)
}
