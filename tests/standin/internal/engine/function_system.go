package engine

import (
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/tests/standin/internal/sqlerr"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/tests/standin/internal/sqltype"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/tests/standin/internal/syntax"
)

var systemFunctions = map[string]builtin{
	"@@version":  nameFunction(func(*Session) string { return "Microsoft SQL Server 2022 (stand-in) - 16.0.1000.0" }),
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
	"is_member": strict(intType, func(s *Session, args []sqltype.Value) sqltype.Value {
		if !s.contents.catalog.principals[fold(textOf(args[0]))].isRole {
			return sqltype.Null
		}
		return sqltype.FromInt(sqltype.Int, sqltype.FromBool(s.isMember(textOf(args[0]))).Int())
	}, sqltype.SysName),
	"db_id": strict(intType, func(s *Session, args []sqltype.Value) sqltype.Value {
		if db := s.engine.findDatabase(textOf(args[0])); db != nil {
			return intValue(db.id)
		}
		return sqltype.Null
	}, sqltype.SysName),
	"object_id":          {1, 2, objectID},
	"databasepropertyex": strict(variantType, databaseProperty, sqltype.SysName, sqltype.SysName),
	"applock_mode": strict(sqltype.SysName, func(s *Session, args []sqltype.Value) sqltype.Value {
		if s.heldAppLock(textOf(args[1])) == nil {
			return sqltype.FromString("NoLock")
		}
		return sqltype.FromString("Exclusive")
	}, sqltype.SysName, textType, sqltype.SysName),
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
		t, object, code := s.findObject(name), s.capture.objects[name.key()], "u"
		visible := t != nil && (s.canSee(t) || t == mappingTable)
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
	case fold(name) == "collation":
		value = sqltype.DefaultCollation.Name
	case fold(name) != "updateability":
		panic(sqlerr.Unmodelled("the database property %s", name))
	case db.readOnly.Load():
		value = "READ_ONLY"
	default:
		value = "READ_WRITE"
	}
	return sqltype.SysName.Wrap(sqltype.FromString(value))
}
