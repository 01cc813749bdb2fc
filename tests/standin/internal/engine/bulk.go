package engine

import (
	"slices"
	"time"

	"github.com/benthosmssqlcdc/benthos-mssql-cdc/tests/standin/internal/sqlerr"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/tests/standin/internal/sqltype"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/tests/standin/internal/store"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/tests/standin/internal/syntax"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/tests/standin/internal/tds"
)

// BulkInsert commits rows in transactions of perTransaction, all or none of them, and captures them.
func (e *Engine) BulkInsert(databaseName, tableName string, rows, perTransaction int, row func(i int) []any) {
	s := e.newSession(e.mustFindDatabase(databaseName), adminLogin)
	s.write(func(tx *transaction) {
		t := s.mustFindTable(s.nameFromParts(syntax.NameParts(tableName)))
		in := s.newInserter(t, nil)
		converters, values := make([]goConverter, len(in.targets)), make([]sqltype.Value, len(in.targets))
		for i := range rows {
			given := row(i)
			in.checkWidth(len(given))
			for j, col := range in.targets {
				values[j] = converters[j].convert(given[j], col.typ)
			}
			in.add(values)
		}
		tx.save(in.editor, change{})

		// Editing the table once and logging many commits is what makes this quick.
		s.db.mu.Lock()
		defer s.db.mu.Unlock()
		s.db.contents.Store(tx.contents)
		for inserted := range slices.Chunk(in.inserted, perTransaction) {
			tx.changes, tx.began = nil, e.logNow()
			tx.record(t, change{after: inserted})
			s.db.appendToLog(tx)
		}
		tx.changes = nil
	})
	s.db.scan()
}

// BulkCreate creates tables in dbo, each with a default capture instance. One by one, each would copy the whole catalog.
func (e *Engine) BulkCreate(databaseName string, tables []string, columns string) {
	s := e.newSession(e.mustFindDatabase(databaseName), adminLogin)
	s.requireCaptureOwner()
	var instances []*instance
	enable := procedures["sp_cdc_enable_table"]
	enable.run = func(s *Session, in *invocation) { instances = append(instances, s.newInstance(s.sourceTable(in), in)) }
	text := func(value string) tds.Argument { return tds.Argument{Type: textType, Value: sqltype.FromString(value)} }
	s.changeCapture(func(d definer) {
		for _, name := range tables {
			definition(syntax.Parse("CREATE TABLE dbo." + name + " (" + columns + ")").Statements[0])(d)
			s.invoke("sp_cdc_enable_table", enable, []tds.Argument{text("dbo"), text(name)})
		}
		s.addInstances(instances...)
	})
}

// goConverter stores Go values in one column. It keeps the conversion of the type that it saw last.
type goConverter struct {
	from  sqltype.Type
	store sqltype.Conversion
}

func (c *goConverter) convert(value any, to sqltype.Type) sqltype.Value {
	from, v := fromGo(value)
	if v == sqltype.Null {
		return v
	}
	if from != c.from {
		c.from, c.store = from, sqltype.Store(from, to)
	}
	return c.store(v)
}

func fromGo(value any) (sqltype.Type, sqltype.Value) {
	switch v := value.(type) {
	case nil:
		return sqltype.Type{}, sqltype.Null
	case int:
		return fromGo(int64(v))
	case int64:
		return bigintType, sqltype.FromInt(sqltype.BigInt, v)
	case bool:
		return bitType, sqltype.FromBool(v)
	case float64:
		return floatType, sqltype.FromFloat(sqltype.Float, v)
	case string:
		return textType, sqltype.FromString(v)
	case []byte:
		return sqltype.Sized(sqltype.VarBinary, sqltype.Max), sqltype.FromBytes(v)
	case time.Time:
		typ := sqltype.Of(sqltype.DateTimeOffset)
		return typ, typ.FromTime(v)
	}
	panic(sqlerr.Unmodelled("Go values of type %T", value))
}

// ClearCommandIDs makes __$command_id NULL in the rows that an instance holds now.
func (e *Engine) ClearCommandIDs(databaseName, instanceName string) {
	db := e.mustFindDatabase(databaseName)
	db.mu.Lock()
	defer db.mu.Unlock()
	state := db.capture.Load().clone()
	number, exists := state.instanceNamed(instanceName)
	if !exists {
		panic(unknownInstance(instanceName))
	}
	x := state.instances[number]
	var rows []sqltype.Row
	for row := range state.changes[number].rows.All() {
		values := row.Unpack(x.width())
		values[slotCommandID] = sqltype.Null
		rows = append(rows, sqltype.Pack(values...))
	}
	slices.SortFunc(rows, x.changeTable().orderBy(changeKey))
	cleared := store.Index{}.Edit()
	for _, row := range rows {
		cleared.Append(row)
	}
	state.changes[number].rows = cleared.Index
	db.capture.Store(state)
}
