package engine

import (
	"strings"

	"github.com/benthosmssqlcdc/benthos-mssql-cdc/tests/standin/internal/sqlerr"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/tests/standin/internal/sqltype"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/tests/standin/internal/syntax"
)

var systemFunctions = map[string]builtin{
	"@@version": nameFunction(func(s *Session) string {
		year, version := s.engine.build()
		return "Microsoft SQL Server " + year + " (stand-in) - " + version
	}),
	"@@rowcount": niladic(intType, func(s *Session) sqltype.Value { return sqltype.FromInt(sqltype.Int, s.rowCount) }),
	"@@error":    niladic(intType, func(s *Session) sqltype.Value { return intValue(s.lastError) }),
	"@@spid":     niladic(smallintType, func(s *Session) sqltype.Value { return sqltype.FromInt(sqltype.SmallInt, int64(s.id)) }),
	"@@trancount": niladic(intType, func(s *Session) sqltype.Value {
		if s.tx == nil {
			return intValue(0)
		}
		return intValue(s.tx.depth)
	}),
	"scope_identity": niladic(identityType, lastIdentity),
	"@@identity":     niladic(identityType, lastIdentity),
	"db_name":        nameFunction(func(s *Session) string { return s.db.name }),
	"suser_sname":    nameFunction((*Session).Login),
	"suser_name":     nameFunction((*Session).Login),
	"user_name": nameFunction(func(s *Session) string {
		user, _ := s.contents.catalog.userFor(s.login)
		return user.name
	}),
	// Principals have no ids here, so these two tell only whether one exists.
	"suser_id": strict(intType, func(s *Session, args []sqltype.Value) sqltype.Value {
		if _, exists := s.engine.findLogin(textOf(args[0])); !exists {
			return sqltype.Null
		}
		return intValue(1)
	}, sqltype.SysName),
	"database_principal_id": strict(intType, func(s *Session, args []sqltype.Value) sqltype.Value {
		if _, exists := s.contents.catalog.principals[fold(textOf(args[0]))]; !exists {
			return sqltype.Null
		}
		return intValue(1)
	}, sqltype.SysName),
	"is_member": strict(intType, func(s *Session, args []sqltype.Value) sqltype.Value {
		if !s.contents.catalog.principals[fold(textOf(args[0]))].isRole {
			return sqltype.Null
		}
		return flag(sqltype.Int, s.isMember(textOf(args[0])))
	}, sqltype.SysName),
	"db_id": {0, 1, func(s *Session, args []expr) expr {
		if len(args) == 0 {
			args = []expr{{typ: sqltype.SysName, eval: func() sqltype.Value { return sqltype.FromString(s.db.name) }}}
		}
		return args[0].to(sqltype.SysName).then(intType, func(name sqltype.Value) sqltype.Value {
			if db := s.engine.findDatabase(textOf(name)); db != nil {
				return intValue(db.id)
			}
			return sqltype.Null
		})
	}},
	"object_id":          {1, 2, objectID},
	"databasepropertyex": strict(variantType, databaseProperty, sqltype.SysName, sqltype.SysName),
	"serverproperty":     strict(variantType, serverProperty, sqltype.SysName),
	"applock_mode":       strict(sqltype.SysName, appLockMode, sqltype.SysName, textType, sqltype.SysName),
	"applock_test":       strict(smallintType, appLockTest, sqltype.SysName, textType, sqltype.SysName, sqltype.SysName),
}

// flag gives 1 or 0 in an integer type.
func flag(kind sqltype.Kind, b bool) sqltype.Value {
	return sqltype.FromInt(kind, sqltype.FromBool(b).Int())
}

// build names the release: the last before __$command_id, if the server is to lack that.
func (e *Engine) build() (year, version string) {
	if e.config.NoCommandID {
		return "2016", "13.0.1601.5"
	}
	return "2022", "16.0.1000.0"
}

func serverProperty(s *Session, args []sqltype.Value) sqltype.Value {
	_, version := s.engine.build()
	var value string
	switch name := textOf(args[0]); fold(name) {
	case "engineedition":
		return intType.Wrap(intValue(s.engine.config.EngineEdition))
	case "productversion":
		value = version
	case "productmajorversion":
		value, _, _ = strings.Cut(version, ".")
	case "productlevel":
		value = "RTM"
	case "servername":
		value = "standin"
	case "collation":
		value = sqltype.DefaultCollation.Name
	default:
		panic(sqlerr.Unmodelled("the server property %s", name))
	}
	return sqltype.SysName.Wrap(sqltype.FromString(value))
}

var identityType = sqltype.Type{Kind: sqltype.Numeric, Precision: 38}

func lastIdentity(s *Session) sqltype.Value { return s.lastIdentity.to(identityType).eval() }

func nameFunction(name func(*Session) string) builtin {
	return niladic(sqltype.SysName, func(s *Session) sqltype.Value { return sqltype.FromString(name(s)) })
}

func objectID(s *Session, args []expr) expr {
	for i := range args {
		args[i] = args[i].to(textType)
	}
	return overAll(intType, args, func(v []sqltype.Value) sqltype.Value {
		name := s.nameFromParts(syntax.NameParts(textOf(v[0])))
		t, object, code := s.findObject(name), s.capture.objectNamed(name), "u"
		visible := t != nil && (s.canSee(t) || object.kind == mappingObject)
		if filterOptions[object.kind] != nil {
			visible, code = s.mayUse(s.capture.instances[object.instance]), "if"
		}
		if !visible || len(v) == 2 && fold(textOf(v[1])) != code {
			return sqltype.Null
		}
		return intValue(t.id)
	})
}

func databaseProperty(s *Session, args []sqltype.Value) sqltype.Value {
	db, name := s.engine.findDatabase(textOf(args[0])), textOf(args[1])
	var value string
	switch {
	case db == nil:
		return sqltype.Null
	case fold(name) == "ispublished":
		return intType.Wrap(intValue(0))
	case fold(name) == "collation":
		value = db.contents.Load().catalog.collation.Name
	case fold(name) != "updateability":
		panic(sqlerr.Unmodelled("the database property %s", name))
	case db.readOnly.Load():
		value = "READ_ONLY"
	default:
		value = "READ_WRITE"
	}
	return sqltype.SysName.Wrap(sqltype.FromString(value))
}
