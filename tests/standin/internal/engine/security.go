package engine

import (
	"cmp"
	"maps"
	"slices"
	"strings"

	"github.com/sqlc-dev/teesql/ast"

	"github.com/benthosmssqlcdc/benthos-mssql-cdc/tests/standin/internal/sqlerr"
)

// principal is a database user or role.
type principal struct {
	name   string
	login  string // folded
	isRole bool
	roles  []string // folded
}

// grant is a permission on a column, an object, a schema or, with none of them set, the database.
type grant struct {
	principal, permission string
	schema                string
	object                int32
	column                int
}

var (
	grantable = []string{
		"SELECT", "INSERT", "UPDATE", "DELETE", "EXECUTE", "UNMASK", "VIEW DEFINITION", "VIEW DATABASE STATE",
		"VIEW DATABASE PERFORMANCE STATE", "ALTER ANY SECURITY POLICY",
	}
	// fixedRoleFor names the fixed role that has a permission on everything.
	fixedRoleFor = map[string]string{"SELECT": "db_datareader", "INSERT": "db_datawriter", "UPDATE": "db_datawriter", "DELETE": "db_datawriter"}
)

func fixedPrincipals() map[string]principal {
	principals := map[string]principal{"dbo": {name: "dbo", login: adminLogin, roles: []string{"db_owner"}}}
	for _, role := range []string{"public", "db_owner", "db_datareader", "db_datawriter"} {
		principals[role] = principal{name: role, isRole: true}
	}
	return principals
}

func (c *catalog) userFor(login string) (principal, bool) {
	for _, p := range c.principals {
		if p.login == fold(login) {
			return p, true
		}
	}
	return principal{name: "guest"}, false
}

// admits tells whether a login may enter. Single-user mode keeps out all but the administrator.
func (db *database) admits(login string) bool {
	if db.offline.Load() {
		return false
	}
	_, isUser := db.contents.Load().catalog.userFor(login)
	return login == adminLogin || db.name == "master" || isUser && !db.singleUser.Load()
}

// identities lists the session's user and every role that it is in.
func (s *Session) identities() []string {
	if catalog := s.contents.catalog; s.identitiesIn != catalog {
		user, _ := catalog.userFor(s.login)
		names := []string{fold(user.name), "public"}
		for i := 0; i < len(names); i++ {
			for _, role := range catalog.principals[names[i]].roles {
				if !slices.Contains(names, role) {
					names = append(names, role)
				}
			}
		}
		s.knownIdentities, s.identitiesIn = names, catalog
	}
	return s.knownIdentities
}

func (s *Session) isMember(role string) bool { return slices.Contains(s.identities(), fold(role)) }
func (s *Session) isOwner() bool             { return s.isMember("db_owner") }

// standing tells whether a permission is granted, and whether it is denied, on an object or one of its columns.
func (s *Session) standing(permission, schema string, object int32, column int) (granted, denied bool) {
	if s.login == adminLogin {
		return true, false
	}
	granted = s.isOwner() || s.isMember(fixedRoleFor[permission])
	for _, name := range s.identities() {
		for _, g := range []grant{{}, {schema: s.names().fold(schema)}, {object: object}, {object: object, column: column}} {
			g.principal, g.permission = name, permission
			allowed, stated := s.contents.catalog.grants[g]
			granted, denied = granted || allowed, denied || stated && !allowed
		}
	}
	return granted, denied
}

// allows checks a permission on a column, or on the whole table if column is 0.
func (s *Session) allows(permission string, t *table, column int) bool {
	granted, denied := s.standing(permission, t.schema, t.id, column)
	return granted && !denied
}

func (s *Session) allowsInDatabase(permission string) bool { return s.allows(permission, &table{}, 0) }

func (s *Session) hasSchema(name string) bool {
	_, exists := s.contents.catalog.schemas[s.names().fold(name)]
	return exists || s.names().same(name, "cdc") && s.capture.enabled
}

func (s *Session) maySelectSome(t *table) bool {
	return slices.ContainsFunc(t.columns, func(col column) bool { return s.allows("SELECT", t, col.slot) })
}

// canSee tells whether the catalog views show a table.
func (s *Session) canSee(t *table) bool {
	return s.maySelectSome(t) || slices.ContainsFunc([]string{"INSERT", "UPDATE", "DELETE", "VIEW DEFINITION"}, func(permission string) bool { return s.allows(permission, t, 0) })
}

func (s *Session) denied(permission string, name objectName) *sqlerr.Error {
	return sqlerr.Statement(229, "The %s permission was denied on the object '%s', database '%s', schema '%s'.",
		permission, name.name, s.db.name, name.schema).Level(14, 5)
}

// selectGuard checks that the session may read a table, and returns the check for each of its columns.
// A refusal waits until the SELECT is compiled, since the server reports a wrong name first.
func (c *compiler) selectGuard(t *table) func(*column) {
	if !c.maySelectSome(t) {
		c.refusal = cmp.Or(c.refusal, c.denied("SELECT", t.objectName))
	}
	return func(col *column) {
		if !c.allows("SELECT", t, col.slot) {
			c.refusal = cmp.Or(c.refusal, sqlerr.Statement(230, "The SELECT permission was denied on the column '%s' of the object '%s', database '%s', schema '%s'.",
				col.name, t.name, c.db.name, t.schema).Level(14, 1))
		}
	}
}

func securityDefinition(node ast.Statement) func(definer) {
	switch n := node.(type) {
	case *ast.CreateFunctionStatement:
		return func(d definer) { d.createFunction(n) }
	case *ast.CreateSecurityPolicyStatement:
		return func(d definer) { d.createPolicy(n) }
	case *ast.AlterSecurityPolicyStatement:
		return func(d definer) { d.alterPolicy(n) }
	case *ast.DropSecurityPolicyStatement:
		return func(d definer) { d.dropPolicies(n) }
	case *ast.CreateUserStatement:
		return func(d definer) { d.createUser(n) }
	case *ast.CreateRoleStatement:
		return func(d definer) { d.addPrincipal(principal{name: n.Name.Value, isRole: true}) }
	case *ast.DropUserStatement:
		return func(d definer) { d.dropPrincipal(n.Name.Value, n.IsIfExists) }
	case *ast.DropRoleStatement:
		return func(d definer) { d.dropPrincipal(n.Name.Value, n.IsIfExists) }
	case *ast.AlterRoleStatement:
		switch action := n.Action.(type) {
		case *ast.AddMemberAlterRoleAction:
			return func(d definer) { d.setMembership(n.Name.Value, action.Member.Value, true) }
		case *ast.DropMemberAlterRoleAction:
			return func(d definer) { d.setMembership(n.Name.Value, action.Member.Value, false) }
		}
	case *ast.GrantStatement:
		return func(d definer) {
			d.eachGrant(n.Permissions, n.SecurityTargetObject, n.Principals, func(g grant) { d.catalog.grants[g] = true })
		}
	case *ast.DenyStatement:
		return func(d definer) {
			d.eachGrant(n.Permissions, n.SecurityTargetObject, n.Principals, func(g grant) { d.catalog.grants[g] = false })
		}
	case *ast.RevokeStatement:
		return func(d definer) { d.eachGrant(n.Permissions, n.SecurityTargetObject, n.Principals, d.revoke) }
	}
	panic(unmodelledNode(node))
}

// revoke takes a table's permission from its columns too.
func (d definer) revoke(revoked grant) {
	maps.DeleteFunc(d.catalog.grants, func(g grant, _ bool) bool {
		if revoked.column == 0 {
			g.column = 0
		}
		return g == revoked
	})
}

func (d definer) createUser(node *ast.CreateUserStatement) {
	loginName := node.Name.Value
	if option := node.UserLoginOption; len(node.UserOptions) > 0 || option != nil && option.UserLoginOptionType != "Login" {
		panic(sqlerr.Unmodelled("this form of CREATE USER"))
	} else if option != nil {
		loginName = option.Identifier.Value
	}
	if _, taken := d.catalog.userFor(loginName); taken {
		panic(sqlerr.Statement(15063, "The login already has an account under a different user name."))
	}
	d.addPrincipal(principal{name: node.Name.Value, login: fold(d.engine.mustFindLogin(loginName).name)})
}

func (d definer) addPrincipal(p principal) {
	if _, exists := d.catalog.principals[fold(p.name)]; exists {
		panic(sqlerr.Statement(15023, "User, group, or role '%s' already exists in the current database.", p.name))
	}
	d.catalog.principals[fold(p.name)] = p
}

func notFound(kind, name string) *sqlerr.Error {
	return sqlerr.Statement(15151, "Cannot find the %s '%s', because it does not exist or you do not have permission.", kind, name)
}

func (d definer) mustFindPrincipal(name string) principal {
	p, exists := d.catalog.principals[fold(name)]
	if !exists {
		panic(notFound("user", name))
	}
	return p
}

func (d definer) dropPrincipal(name string, ifExists bool) {
	if !ifExists {
		d.mustFindPrincipal(name)
	}
	for _, p := range d.catalog.principals {
		if slices.Contains(p.roles, fold(name)) {
			panic(sqlerr.Statement(15144, "The role has members. It must be empty before it can be dropped."))
		}
	}
	delete(d.catalog.principals, fold(name))
	maps.DeleteFunc(d.catalog.grants, func(g grant, _ bool) bool { return g.principal == fold(name) })
}

func (d definer) setMembership(role, memberName string, isMember bool) {
	if !d.catalog.principals[fold(role)].isRole {
		panic(notFound("role", role))
	}
	member := d.mustFindPrincipal(memberName)
	member.roles = slices.DeleteFunc(slices.Clone(member.roles), func(other string) bool { return other == fold(role) })
	if isMember {
		member.roles = append(member.roles, fold(role))
	}
	d.catalog.principals[fold(memberName)] = member
}

func (d definer) eachGrant(permissions []*ast.Permission, target *ast.SecurityTargetObject, grantees []*ast.SecurityPrincipal, apply func(grant)) {
	if len(permissions) == 0 || len(grantees) == 0 {
		panic(sqlerr.Batch(102, "Incorrect syntax: expected a permission and a principal.").Level(15, 1))
	}
	g, t := d.securable(target)
	for _, permission := range permissions {
		if g.permission = strings.ToUpper(strings.Join(identifierValues(permission.Identifiers), " ")); !slices.Contains(grantable, g.permission) {
			panic(sqlerr.Unmodelled("the permission %s", g.permission))
		}
		slots := []int{0}
		if t != nil && len(permission.Columns)+len(target.Columns) > 0 {
			slots = nil
			for _, name := range slices.Concat(permission.Columns, target.Columns) {
				slots = append(slots, t.mustFindColumn(name.Value).slot)
			}
		}
		for _, grantee := range grantees {
			if g.principal = "public"; grantee.Identifier != nil {
				g.principal = fold(d.mustFindPrincipal(grantee.Identifier.Value).name)
			}
			for _, g.column = range slots {
				apply(g)
			}
		}
	}
}

func (d definer) securable(target *ast.SecurityTargetObject) (grant, *table) {
	if target == nil {
		return grant{}, nil
	}
	parts := identifierValues(target.ObjectName.MultiPartIdentifier.Identifiers)
	switch target.ObjectKind {
	case "Schema":
		if d.hasSchema(parts[0]) {
			return grant{schema: d.names().fold(parts[0])}, nil
		}
		panic(notFound("schema", parts[0]))
	case "Object", "NotSpecified":
		if t := d.findObject(d.nameFromParts(parts)); t != nil {
			return grant{object: t.id}, t
		}
		panic(notFound("object", parts[len(parts)-1]))
	}
	panic(sqlerr.Unmodelled("permissions on a %s", target.ObjectKind))
}

// findObject finds a table, a security policy, or a table or function of the cdc schema.
func (s *Session) findObject(name objectName) *table {
	if t := s.contents.catalog.tableNamed(name); t != nil {
		return t
	}
	if p := s.contents.catalog.policies[s.names().key(name)]; p != nil {
		return p.object
	}
	return s.capture.objectNamed(name).table
}
