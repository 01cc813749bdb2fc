package engine

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/sqlc-dev/teesql/ast"

	"github.com/benthosmssqlcdc/benthos-mssql-cdc/tests/standin/internal/sqlerr"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/tests/standin/internal/sqltype"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/tests/standin/internal/store"
)

// definer changes a copy of the catalog, which is the session's view until the statement ends.
type definer struct {
	*Session
	tx        *transaction
	catalog   *catalog
	statement string // for the DDL history
}

func (s *Session) changeCatalog(f func(d definer)) {
	s.write(func(tx *transaction) {
		if !s.isOwner() {
			panic(sqlerr.Batch(262, "Permission denied in database '%s'.", s.db.name).Level(14, 1))
		}
		s.contents = tx.contents.clone()
		s.contents.catalog = s.contents.catalog.clone()
		f(definer{Session: s, tx: tx, catalog: s.contents.catalog})
		tx.contents = s.contents
	})
}

// define runs DDL.
func (s *Session) define(b *batch, node ast.Statement) {
	run := definition(node)
	if run == nil {
		run = securityDefinition(node)
	}
	s.changeCatalog(func(d definer) {
		d.statement = b.Text(node)
		run(d)
	})
}

func definition(node ast.Statement) func(definer) {
	switch n := node.(type) {
	case *ast.CreateSchemaStatement:
		return func(d definer) { d.createSchema(n) }
	case *ast.CreateTypeUddtStatement:
		return func(d definer) { d.createAlias(n) }
	case *ast.CreateTableStatement:
		return func(d definer) { d.createTable(n) }
	case *ast.CreateIndexStatement:
		return func(d definer) { d.createIndex(n) }
	case *ast.AlterIndexStatement:
		return func(d definer) { d.alterIndex(n) }
	case *ast.DropIndexStatement:
		return func(d definer) { d.dropIndexes(n) }
	case *ast.AlterDatabaseAddFileGroupStatement:
		return func(d definer) { d.addFilegroup(n) }
	case *ast.AlterDatabaseAddFileStatement:
		return func(definer) {} // there are no files here
	case *ast.CreatePartitionFunctionStatement:
		return func(d definer) { d.createPartitionFunction(n) }
	case *ast.CreatePartitionSchemeStatement:
		return func(d definer) { d.createPartitionScheme(n) }
	case *ast.AlterTableAddTableElementStatement:
		return func(d definer) { d.alterTable(n.SchemaObjectName, func(t *table) { d.addElements(t, n.Definition) }) }
	case *ast.AlterTableDropTableElementStatement:
		return func(d definer) {
			d.alterTable(n.SchemaObjectName, func(t *table) { d.dropElements(t, n.AlterTableDropTableElements) })
		}
	case *ast.AlterTableAlterColumnStatement:
		return func(d definer) { d.alterColumn(n) }
	case *ast.DropTableStatement:
		return func(d definer) { d.dropTables(n) }
	case *ast.TruncateTableStatement:
		return func(d definer) { d.truncate(n) }
	}
	return nil
}

func alreadyExists(name string) *sqlerr.Error {
	return sqlerr.Statement(2714, "There is already an object named '%s' in the database.", name).Level(16, 6)
}

func (d definer) createSchema(node *ast.CreateSchemaStatement) {
	if node.StatementList != nil && len(node.StatementList.Statements) > 0 {
		panic(sqlerr.Unmodelled("statements inside CREATE SCHEMA"))
	}
	name := node.Name.Value
	if _, exists := d.catalog.schemas[d.names().fold(name)]; exists || fold(name) == "sys" {
		panic(alreadyExists(name))
	}
	d.catalog.schemas[d.names().fold(name)] = schema{name, cdcSchemaID + int32(len(d.catalog.schemas))}
}

// inSchema gives a new object's name, with the schema spelled as it was created.
func (d definer) inSchema(node *ast.SchemaObjectName) objectName {
	name := d.nameOf(node)
	schema := d.catalog.schemas[d.names().fold(name.schema)].name
	if schema == "" {
		panic(sqlerr.Statement(2760, "The specified schema name \"%s\" either does not exist or you do not have permission to use it.", name.schema))
	}
	if strings.HasPrefix(name.name, "#") {
		panic(sqlerr.Unmodelled("temporary tables"))
	}
	return objectName{schema, name.name}
}

func (d definer) createAlias(node *ast.CreateTypeUddtStatement) {
	name, alias := d.inSchema(node.Name), d.resolveType(node.DataType, 1)
	if _, exists := d.catalog.aliases[d.names().key(name)]; exists {
		panic(sqlerr.Statement(219, "The type '%s' already exists, or you do not have permission to create it.", name))
	}
	alias.objectName, alias.id = name, sysnameID+1+int32(len(d.catalog.aliases))
	alias.notNull = node.NullableConstraint != nil && !node.NullableConstraint.Nullable
	d.catalog.aliases[d.names().key(name)] = alias
}

func (d definer) createTable(node *ast.CreateTableStatement) {
	if node.Definition == nil || len(node.Definition.ColumnDefinitions) == 0 || len(node.Options) > 0 {
		panic(sqlerr.Unmodelled("this form of CREATE TABLE"))
	}
	t := &table{
		objectName: d.inSchema(node.SchemaObjectName), id: firstTableID + int32(len(d.contents.rows)),
		names: d.names(), width: 1, indexes: []index{{slots: []int{slotRowNumber}, unique: true}},
	}
	if d.catalog.tableNamed(t.objectName) != nil {
		panic(alreadyExists(t.name))
	}
	d.addColumns(t, node.Definition)
	t.indexes[0].placement = d.placement(t, node.OnFileGroupOrPartitionScheme)
	d.addKeys(t, node.Definition, 1)
	d.newRowBuilder(t) // checks the defaults
	d.putTable(t)
	d.contents.rows = append(d.contents.rows, noRows(t))
}

func noRows(t *table) *tableRows { return &tableRows{indexes: make([]store.Index, len(t.indexes))} }

func (d definer) addElements(t *table, node *ast.TableDefinition) {
	first := t.width
	d.addColumns(t, node)
	d.addKeys(t, node, first)
}

func (d definer) addColumns(t *table, node *ast.TableDefinition) {
	first := t.width
	for _, definition := range node.ColumnDefinitions {
		t.addColumn(d.newColumn(definition))
	}
	// A formula may use the columns that come after it.
	c := d.compiler(nil)
	c.enterScope().add(&source{columns: t.columns})
	for i, col := range t.columns {
		if col.computed != nil && col.slot >= first {
			t.columns[i].typ = c.scalar(col.computed).typ
		}
	}
}

// addKeys adds constraints and indexes. Columns from slot first on are being created.
func (d definer) addKeys(t *table, node *ast.TableDefinition, first int) {
	for _, definition := range node.ColumnDefinitions {
		for _, constraint := range definition.Constraints {
			if _, isNullability := constraint.(*ast.NullableConstraintDefinition); !isNullability {
				d.addConstraint(t, constraint, definition.ColumnIdentifier.Value, first)
			}
		}
		if x := definition.Index; x != nil {
			d.addInlineIndex(t, x, []string{definition.ColumnIdentifier.Value})
		}
	}
	for _, constraint := range node.TableConstraints {
		d.addConstraint(t, constraint, "", first)
	}
	for _, x := range node.Indexes {
		d.addInlineIndex(t, x, keyNames(x.Columns))
	}
}

func (d definer) newColumn(node *ast.ColumnDefinition) column {
	col := column{name: node.ColumnIdentifier.Value, computed: node.ComputedColumnExpression}
	if col.computed == nil {
		alias := d.resolveType(node.DataType, 1)
		col.typ, col.notNull = d.columnType(alias.typ, node.Collation), alias.notNull || alias.typ.Kind == sqltype.RowVersion
		col.aliasID, col.mask = alias.id, d.newMask(node.MaskingFunction, col.typ)
	}
	if options := node.StorageOptions; options != nil && (options.IsFileStream || options.SparseOption == "ColumnSetForAllSparseColumns") {
		panic(sqlerr.Unmodelled("FILESTREAM and column sets"))
	}
	if constraint := node.DefaultConstraint; constraint != nil {
		col.setDefault(constraint)
	}
	if options := node.IdentityOptions; options != nil {
		col.identity, col.notNull = &identity{1, 1}, true
		if options.IdentitySeed != nil {
			col.identity = &identity{literalInteger(options.IdentitySeed), literalInteger(options.IdentityIncrement)}
		}
	}
	for _, constraint := range node.Constraints {
		if nullability, ok := constraint.(*ast.NullableConstraintDefinition); ok {
			col.notNull = !nullability.Nullable
		}
	}
	return col
}

func (col *column) setDefault(node *ast.DefaultConstraintDefinition) {
	col.defaultValue, col.defaultFillsRows = node.Expression, node.WithValues
	if node.ConstraintIdentifier != nil {
		col.defaultName = node.ConstraintIdentifier.Value
	}
}

// columnType gives text the database's collation, unless the column names its own.
func (d definer) columnType(typ sqltype.Type, collation *ast.Identifier) sqltype.Type {
	if typ.Kind.IsString() && (collation == nil || fold(collation.Value) == "database_default") {
		typ.Collation = d.catalog.collation
		return typ
	}
	return constant(typ, sqltype.Null).withCollation(collation).typ
}

func (t *table) addColumn(col column) {
	if t.names.findColumn(t.columns, col.name) != nil {
		panic(sqlerr.Statement(2705, "Column names in each table must be unique. Column name '%s' in table '%s' is specified more than once.", col.name, t.name))
	}
	col.slot = t.width
	t.columns, t.width = append(t.columns, col), t.width+1
}

// keyNames drops ASC and DESC: an index is read either way, and promises no order without ORDER BY.
func keyNames(columns []*ast.ColumnWithSortOrder) []string {
	var names []string
	for _, col := range columns {
		names = append(names, lastNamePart(col.Column))
	}
	return names
}

// addConstraint adds a constraint of the table, or of the named column. Columns from slot firstNew on are being created.
func (d definer) addConstraint(t *table, node ast.Node, columnName string, firstNew int) {
	if constraint, ok := node.(*ast.DefaultConstraintDefinition); ok && constraint.Column != nil {
		t.mustFindColumn(constraint.Column.Value).setDefault(constraint)
		return
	}
	constraint, ok := node.(*ast.UniqueConstraintDefinition)
	if !ok {
		panic(unmodelledNode(node))
	}
	names := keyNames(constraint.Columns)
	if names == nil {
		names = []string{columnName}
	}
	x := index{name: fmt.Sprintf("UQ__%s__%X%d", t.name, t.id, len(t.indexes)), unique: true, constraint: true, primary: constraint.IsPrimaryKey}
	if x.clustered = x.primary && t.findIndex(func(other index) bool { return other.clustered }) == nil; constraint.IndexType != nil {
		x.clustered = constraint.IndexType.IndexTypeKind == "Clustered"
	}
	if x.primary {
		x.name = "PK" + x.name[2:]
		if t.primaryKey() != nil {
			panic(sqlerr.Statement(8110, "Cannot add multiple PRIMARY KEY constraints to table '%s'.", t.name))
		}
		for _, name := range names {
			col := t.mustFindColumn(name)
			if !col.notNull && col.slot < firstNew {
				panic(sqlerr.Statement(8111, "Cannot define PRIMARY KEY constraint on nullable column in table '%s'.", t.name))
			}
			col.notNull = true
		}
	}
	if constraint.ConstraintIdentifier != nil {
		x.name = constraint.ConstraintIdentifier.Value
	}
	x.placement = d.placement(t, constraint.OnFileGroupOrPartitionScheme)
	t.addIndex(x, names)
}

func (d definer) dropTables(node *ast.DropTableStatement) {
	var dropped []int32
	for _, object := range node.Objects {
		name := d.nameOf(object)
		t := d.catalog.tableNamed(name)
		if t == nil {
			if node.IsIfExists {
				continue
			}
			panic(sqlerr.Statement(3701, "Cannot drop the table '%s', because it does not exist or you do not have permission.", name).Level(11, 5))
		}
		d.refuseUnderPolicy(t)
		delete(d.catalog.tables, d.names().key(name))
		delete(d.catalog.tablesByID, t.id)
		maps.DeleteFunc(d.catalog.grants, func(g grant, _ bool) bool { return g.object == t.id })
		d.contents.rows[t.number()], dropped = nil, append(dropped, t.id)
	}
	d.tx.droppedTables = slices.Concat(d.tx.droppedTables, dropped)
}

func (d definer) truncate(node *ast.TruncateTableStatement) {
	t := d.mustFindTable(d.nameOf(node.TableName))
	if len(d.capture.byTable[t.id]) > 0 {
		panic(sqlerr.Statement(4711, "Cannot truncate table '%s' because it is published for replication or enabled for Change Data Capture.", t.objectName))
	}
	d.contents.rows[t.number()] = noRows(t)
}
