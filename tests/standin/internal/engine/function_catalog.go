package engine

import (
	"slices"
	"strings"

	"github.com/benthosmssqlcdc/benthos-mssql-cdc/tests/standin/internal/sqlerr"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/tests/standin/internal/sqltype"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/tests/standin/internal/syntax"
)

// Each of these gives NULL for what the session has no right to see.
var catalogFunctions = map[string]builtin{
	"type_name": strict(sqltype.SysName, func(s *Session, args []sqltype.Value) sqltype.Value {
		for _, typ := range s.visibleTypes() {
			if typ.id == int32(args[0].Int()) {
				return sqltype.FromString(typ.name)
			}
		}
		return sqltype.Null
	}, intType),
	"schema_name": strict(sqltype.SysName, func(s *Session, args []sqltype.Value) sqltype.Value {
		for _, schema := range s.schemas() {
			if schema.id == int32(args[0].Int()) {
				return sqltype.FromString(schema.name)
			}
		}
		return sqltype.Null
	}, intType),
	"object_name":        objectNameFunction(func(t *table) string { return t.name }),
	"object_schema_name": objectNameFunction(func(t *table) string { return t.schema }),
	"col_name": objectFunction(func(t *table, args []sqltype.Value) string {
		for _, col := range t.columns {
			if t.columnID(col.slot) == int(args[1].Int()) {
				return col.name
			}
		}
		return ""
	}, intType, intType),
	"col_length": strict(smallintType, func(s *Session, args []sqltype.Value) sqltype.Value {
		t := s.findObject(s.nameFromParts(syntax.NameParts(textOf(args[0]))))
		if t == nil || s.visibleObject(t.id) == nil {
			return sqltype.Null
		}
		if col := t.names.findColumn(t.columns, textOf(args[1])); col != nil {
			return maxLength(col.typ)
		}
		return sqltype.Null
	}, textType, sqltype.SysName),
	"has_perms_by_name": {3, 5, func(s *Session, args []expr) expr {
		for i := range args {
			args[i] = args[i].to(textType)
		}
		return expr{typ: intType, eval: func() sqltype.Value {
			var texts [5]string
			for i, arg := range args {
				texts[i] = textOf(arg.eval())
			}
			return s.hasPermission(texts[0], strings.ToUpper(texts[1]), strings.ToUpper(texts[2]), texts[3])
		}}
	}},
}

// objectFunction makes a function whose first argument is an object's id.
func objectFunction(name func(t *table, args []sqltype.Value) string, parameters ...sqltype.Type) builtin {
	return strict(sqltype.SysName, func(s *Session, args []sqltype.Value) sqltype.Value {
		if t := s.visibleObject(int32(args[0].Int())); t != nil {
			return textOrNull(name(t, args))
		}
		return sqltype.Null
	}, parameters...)
}

// objectNameFunction makes a function of an object's id and, optionally, its database's.
func objectNameFunction(name func(*table) string) builtin {
	here := objectFunction(func(t *table, _ []sqltype.Value) string { return name(t) }, intType)
	return builtin{1, 2, func(s *Session, args []expr) expr {
		named := here.compile(s, args[:1])
		if len(args) == 1 {
			return named
		}
		return args[1].to(intType).then(named.typ, func(database sqltype.Value) sqltype.Value {
			if database != intValue(s.db.id) {
				panic(sqlerr.Unmodelled("the name of an object in another database"))
			}
			return named.eval()
		})
	}}
}

// hasPermission is HAS_PERMS_BY_NAME. What does not exist gives 0, as does what is forbidden.
func (s *Session) hasPermission(securable, class, permission, columnName string) sqltype.Value {
	if !slices.Contains(grantable, permission) {
		panic(sqlerr.Unmodelled("the permission %s", permission))
	}
	parts := syntax.NameParts(securable)
	switch class {
	case "DATABASE":
		isCurrent := securable == "" || len(parts) == 1 && fold(parts[0]) == fold(s.db.name)
		return flag(sqltype.Int, isCurrent && s.allowsInDatabase(permission))
	case "SCHEMA":
		return flag(sqltype.Int, s.hasSchema(parts[0]) && s.allows(permission, &table{objectName: objectName{schema: parts[0]}}, 0))
	case "OBJECT":
		return flag(sqltype.Int, s.allowsOnObject(permission, s.nameFromParts(parts), syntax.NameParts(columnName)[0]))
	}
	panic(sqlerr.Unmodelled("permissions on a securable of the class '%s'", class))
}

func (s *Session) allowsOnObject(permission string, name objectName, columnName string) bool {
	t, object := s.findObject(name), s.capture.objectNamed(name)
	switch {
	case t == nil:
		return false
	case permission == "SELECT" && object.kind == mappingObject:
		return !s.isDenied(t)
	case permission == "SELECT" && filterOptions[object.kind] != nil:
		return s.mayUse(s.capture.instances[object.instance]) && !s.isDenied(t)
	case columnName == "":
		return s.allows(permission, t, 0)
	}
	col := t.names.findColumn(t.columns, columnName)
	return col != nil && s.allows(permission, t, col.slot)
}
