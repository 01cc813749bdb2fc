package engine

import (
	"cmp"
	"slices"

	"github.com/sqlc-dev/teesql/ast"

	"github.com/benthosmssqlcdc/benthos-mssql-cdc/tests/standin/internal/sqlerr"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/tests/standin/internal/syntax"
)

const firstPolicyID = 900_000_000

// policy is a security policy: filter predicates that hide rows from everyone, the owner included.
type policy struct {
	object  *table // its name and id, for permissions
	enabled bool
	filters []rowFilter
}

type rowFilter struct {
	table     int32
	function  *ast.CreateFunctionStatement
	arguments []ast.ScalarExpression
}

// createFunction keeps an inline table function. Only a policy can call it.
func (d definer) createFunction(node *ast.CreateFunctionStatement) {
	if _, inline := node.ReturnType.(*ast.SelectFunctionReturnType); !inline {
		panic(sqlerr.Unmodelled("functions other than inline table functions"))
	}
	key := d.names().key(d.inSchema(node.Name))
	if d.catalog.functions[key] != nil {
		panic(alreadyExists(key.name))
	}
	d.catalog.functions[key] = node
}

func (d definer) createPolicy(node *ast.CreateSecurityPolicyStatement) {
	name := d.inSchema(node.Name)
	if d.catalog.policies[d.names().key(name)] != nil {
		panic(alreadyExists(name.name))
	}
	p := policy{object: &table{objectName: name, id: firstPolicyID + d.engine.lastID.Add(1)}, enabled: true}
	d.putPolicy(p, node.SecurityPolicyOptions, node.SecurityPredicateActions)
}

func (d definer) alterPolicy(node *ast.AlterSecurityPolicyStatement) {
	d.putPolicy(*d.mustFindPolicy(node.Name), node.SecurityPolicyOptions, node.SecurityPredicateActions)
}

func (d definer) mustFindPolicy(node *ast.SchemaObjectName) *policy {
	p := d.catalog.policies[d.names().key(d.nameOf(node))]
	if p == nil {
		panic(notFound("security policy", node.BaseIdentifier.Value))
	}
	return p
}

func (d definer) dropPolicies(node *ast.DropSecurityPolicyStatement) {
	for _, name := range node.Objects {
		if !node.IsIfExists {
			d.mustFindPolicy(name)
		}
		delete(d.catalog.policies, d.names().key(d.nameOf(name)))
	}
}

func (d definer) putPolicy(p policy, options []*ast.SecurityPolicyOption, actions []*ast.SecurityPredicateAction) {
	for _, option := range options {
		if option.OptionKind == "State" {
			p.enabled = option.OptionState == "On"
		}
	}
	for _, action := range actions {
		target, qualified := action.FunctionCall.CallTarget.(*ast.MultiPartIdentifierCallTarget)
		if action.ActionType != "Create" || action.SecurityPredicateType != "Filter" || !qualified {
			panic(sqlerr.Unmodelled("anything but adding a filter predicate whose function has a schema"))
		}
		name := d.nameFromParts(append(identifierValues(target.MultiPartIdentifier.Identifiers), action.FunctionCall.FunctionName.Value))
		t := d.mustFindTable(d.nameOf(action.TargetObjectName))
		filter := rowFilter{t.id, d.catalog.functions[d.names().key(name)], action.FunctionCall.Parameters}
		if filter.function == nil {
			panic(invalidObject(name))
		}
		d.compileFilter(filter, t, storedSource(t, nil)) // checks it
		p.filters = append(slices.Clone(p.filters), filter)
	}
	d.catalog.policies[d.names().key(p.object.objectName)] = &p
}

func (d definer) refuseUnderPolicy(t *table) {
	for _, p := range d.catalog.policies {
		if slices.ContainsFunc(p.filters, func(filter rowFilter) bool { return filter.table == t.id }) {
			panic(sqlerr.Statement(3729, "Cannot DROP TABLE '%s' because it is being referenced by object '%s'.", t.objectName, p.object.name))
		}
	}
}

// applyPolicies makes a user table's source skip the rows that its filter predicates hide.
func (s *Session) applyPolicies(t *table, src *source) {
	for _, p := range s.contents.catalog.policies {
		for _, filter := range p.filters {
			if p.enabled && filter.table == t.id {
				src.matching = append(src.matching, conjunct{test: s.compileFilter(filter, t, src)})
			}
		}
	}
}

// compileFilter tests whether the function gives a row for the row that src is at.
func (s *Session) compileFilter(filter rowFilter, t *table, src *source) predicate {
	if len(filter.arguments) != len(filter.function.Parameters) {
		panic(insufficientArguments(filter.function.Name.BaseIdentifier.Value))
	}
	// The arguments are read from a source of their own, since the login needs no permission on their columns.
	caller, row := s.compiler(nil), storedSource(t, nil)
	caller.enterScope().add(row)
	body := &batch{Batch: &syntax.Batch{}, variables: map[string]*variable{}}
	arguments := map[*variable]expr{}
	for i, p := range filter.function.Parameters {
		v := &variable{name: p.VariableName.Value, typ: s.resolveType(p.DataType, 1).typ}
		body.variables[fold(v.name)], arguments[v] = v, caller.scalar(filter.arguments[i]).to(v.typ)
	}
	open := s.compiler(body).query(filter.function.ReturnType.(*ast.SelectFunctionReturnType).SelectStatement.QueryExpression).plan(nil)
	return func() truth {
		row.row = src.row
		for v, argument := range arguments {
			v.value = argument.eval()
		}
		return truthOf(open()() != nil)
	}
}

// visiblePolicies leaves out those that the session has no right to see, though they filter its rows.
func (s *Session) visiblePolicies() (policies []*policy) {
	for _, p := range s.contents.catalog.policies {
		if s.allowsInDatabase("ALTER ANY SECURITY POLICY") || s.allows("VIEW DEFINITION", p.object, 0) {
			policies = append(policies, p)
		}
	}
	slices.SortFunc(policies, func(a, b *policy) int { return cmp.Compare(a.object.id, b.object.id) })
	return policies
}
