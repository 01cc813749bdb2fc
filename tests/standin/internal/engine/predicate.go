package engine

import (
	"regexp"
	"strings"

	"github.com/sqlc-dev/teesql/ast"

	"github.com/benthosmssqlcdc/benthos-mssql-cdc/tests/standin/internal/sqlerr"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/tests/standin/internal/sqltype"
)

// truth is ordered so that AND is min and OR is max.
type truth uint8

const (
	isFalse truth = iota
	isUnknown
	isTrue
)

type predicate func() truth

func truthOf(b bool) truth {
	if b {
		return isTrue
	}
	return isFalse
}

// relation is the set of outcomes that a comparison accepts.
type relation uint8

const (
	less relation = 1 << iota
	equal
	greater
)

var relations = map[string]relation{
	"Equals": equal, "LessThan": less, "GreaterThan": greater, "LessThanOrEqualTo": less | equal,
	"GreaterThanOrEqualTo": greater | equal, "NotEqualToBrackets": less | greater,
	"NotEqualToExclamation": less | greater, "NotLessThan": greater | equal, "NotGreaterThan": less | equal,
}

func relationNamed(name string) relation {
	if relations[name] == 0 {
		panic(sqlerr.Unmodelled("the comparison %s", name))
	}
	return relations[name]
}

func (r relation) accepts(order int) bool {
	return order < 0 && r&less != 0 || order == 0 && r&equal != 0 || order > 0 && r&greater != 0
}

func (r relation) mirrored() relation { return r&equal | r&less<<2 | r&greater>>2 }

// alignCollations lets an explicit COLLATE on one side decide for both.
func alignCollations(a, b expr) (expr, expr) {
	if a.typ.Kind.IsString() && b.typ.Kind.IsString() && a.typ.Collation != b.typ.Collation {
		if a.collated {
			return a, b.collate(a.typ.Collation.Name)
		} else if b.collated {
			return a.collate(b.typ.Collation.Name), b
		}
	}
	return a, b
}

func compare(r relation, a, b expr) predicate {
	a, b = alignCollations(a, b)
	order, left, right := sqltype.Compare(a.typ, b.typ), a.eval, b.eval
	return func() truth {
		x, y := left(), right()
		if x == sqltype.Null || y == sqltype.Null {
			return isUnknown
		}
		return truthOf(r.accepts(order(x, y)))
	}
}

func (p predicate) negatedIf(negate bool) predicate {
	if !negate {
		return p
	}
	return func() truth { return isTrue - p() }
}

func (p predicate) and(q predicate) predicate {
	return func() truth {
		if first := p(); first != isFalse {
			return min(first, q())
		}
		return isFalse
	}
}

func anyOf(choices ...predicate) predicate {
	return func() truth {
		result := isFalse
		for i := 0; i < len(choices) && result != isTrue; i++ {
			result = max(result, choices[i]())
		}
		return result
	}
}

func isNull(e expr) predicate {
	return func() truth { return truthOf(e.eval() == sqltype.Null) }
}

func (c *compiler) predicate(node ast.BooleanExpression) predicate {
	switch n := node.(type) {
	case *ast.BooleanParenthesisExpression:
		return c.predicate(n.Expression)
	case *ast.BooleanNotExpression:
		return c.predicate(n.Expression).negatedIf(true)
	case *ast.BooleanBinaryExpression:
		first, second := c.predicate(n.FirstExpression), c.predicate(n.SecondExpression)
		if n.BinaryExpressionType == "And" {
			return first.and(second)
		}
		return anyOf(first, second)
	case *ast.BooleanComparisonExpression:
		return compare(relationNamed(n.ComparisonType), c.scalar(n.FirstExpression), c.scalar(n.SecondExpression))
	case *ast.BooleanIsNullExpression:
		return isNull(c.scalar(n.Expression)).negatedIf(n.IsNot)
	case *ast.BooleanTernaryExpression:
		e := c.scalar(n.FirstExpression)
		return compare(greater|equal, e, c.scalar(n.SecondExpression)).
			and(compare(less|equal, e, c.scalar(n.ThirdExpression))).negatedIf(n.TernaryExpressionType == "NotBetween")
	case *ast.BooleanInExpression:
		return c.in(n).negatedIf(n.NotDefined)
	case *ast.BooleanLikeExpression:
		return c.like(n).negatedIf(n.NotDefined)
	case *ast.ExistsPredicate:
		subject := c.subject
		open := c.subquery(n.Subquery).plan(nil)
		c.subject = subject
		return func() truth { return truthOf(open()() != nil) }
	}
	panic(unmodelledNode(node))
}

func (c *compiler) in(node *ast.BooleanInExpression) predicate {
	e := c.scalar(node.Expression)
	if node.Subquery == nil {
		var choices []predicate
		for _, choice := range c.scalars(node.Values) {
			choices = append(choices, compare(equal, e, choice))
		}
		return anyOf(choices...)
	}
	typ, open := c.singleColumn(node.Subquery)
	candidate := &variable{typ: typ}
	matches := compare(equal, e, candidate.expr())
	return func() truth {
		result := isFalse
		for next := open(); result != isTrue; result = max(result, matches()) {
			row := next()
			if row == nil {
				break
			}
			candidate.value = row[0]
		}
		return result
	}
}

func (c *compiler) like(node *ast.BooleanLikeExpression) predicate {
	subject, pattern := alignCollations(c.scalar(node.FirstExpression), c.scalar(node.SecondExpression))
	ignoreCase := sqltype.Common(varying(subject.typ), varying(pattern.typ)).Collation.Compare("a", "A") == 0
	subject, pattern = subject.to(textType), pattern.to(textType)
	escape := constant(textType, sqltype.Null)
	if node.EscapeExpression != nil {
		escape = c.scalar(node.EscapeExpression).to(textType)
	}
	var compiled *regexp.Regexp
	var compiledFrom [2]sqltype.Value
	return func() truth {
		text, from := subject.eval(), [2]sqltype.Value{pattern.eval(), escape.eval()}
		if text == sqltype.Null || from[0] == sqltype.Null {
			return isUnknown
		}
		if from != compiledFrom {
			compiled, compiledFrom = likePattern(textOf(from[0]), textOf(from[1]), ignoreCase), from
		}
		return truthOf(compiled.MatchString(textOf(text)))
	}
}

func likePattern(pattern, escape string, ignoreCase bool) *regexp.Regexp {
	var out strings.Builder
	if ignoreCase {
		out.WriteString("(?i)")
	}
	out.WriteString("(?s)^")
	inSet, escaped := false, false
	for _, r := range pattern {
		piece := regexp.QuoteMeta(string(r))
		switch {
		case escaped:
			escaped = false
		case string(r) == escape:
			escaped, piece = true, ""
		case inSet && (r == ']' || r == '^') || !inSet && r == '[':
			inSet, piece = r != ']', string(r)
		case !inSet && r == '%':
			piece = ".*"
		case !inSet && r == '_':
			piece = "."
		}
		out.WriteString(piece)
	}
	compiled, err := regexp.Compile(out.String() + " *$")
	if err != nil {
		panic(sqlerr.Unmodelled("the LIKE pattern %q", pattern))
	}
	return compiled
}
