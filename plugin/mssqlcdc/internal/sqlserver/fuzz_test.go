package sqlserver

import (
	"net/url"
	"strings"
	"testing"
	"unicode/utf8"

	"github.com/sqlc-dev/teesql/ast"
	"github.com/sqlc-dev/teesql/parser"
	"github.com/stretchr/testify/require"
)

// The parser is another project's reading of T-SQL.
func FuzzQuotedNamesStayOneToken(f *testing.F) {
	for _, name := range []string{"t", "a]", "]]", "[a], [b", "'; DROP TABLE t --", `"è" /* %s`, "a\nGO\n"} {
		f.Add(name)
	}
	f.Fuzz(func(t *testing.T, name string) {
		if name == "" || !utf8.ValidString(name) || strings.Contains(name, "\x00") {
			return // the parser takes a NUL for the end
		}
		require.Equal(t, []string{name, "id"}, splitColumnList(QuoteName(name)+", [id]"))

		script, err := parser.Parse(t.Context(), strings.NewReader("SELECT "+QuoteName(name)+", "+QuoteText(name)+";"))
		require.NoError(t, err)
		require.Len(t, script.Batches, 1)
		require.Len(t, script.Batches[0].Statements, 1)
		list := script.Batches[0].Statements[0].(*ast.SelectStatement).QueryExpression.(*ast.QuerySpecification).SelectElements
		require.Len(t, list, 2)
		column := list[0].(*ast.SelectScalarExpression).Expression.(*ast.ColumnReferenceExpression).MultiPartIdentifier.Identifiers
		require.Len(t, column, 1)
		require.Equal(t, name, column[0].Value)
		require.Equal(t, name, list[1].(*ast.SelectScalarExpression).Expression.(*ast.StringLiteral).Value)
	})
}

// namesAFile keeps the fuzzer off the disk: the driver reads a certificate while it parses.
func namesAFile(dsn string) bool { return strings.Contains(strings.ToLower(dsn), "certificate") }

func FuzzErrorsNeverQuoteThePassword(f *testing.F) {
	for _, seed := range [][2]string{{"", ""}, {"a/", "#"}, {"x@", "?a=%"}, {"a;port=", ""}, {"{a}", "}"}, {`"`, ";="}, {"a&encrypt=", ""}} {
		f.Add(seed[0], seed[1], "")
		f.Add(seed[0], seed[1], "dial timeout=soon")
	}
	f.Fuzz(func(t *testing.T, before, after, setting string) {
		const secret = "hunter2"
		password := before + secret + after
		if namesAFile(password+setting) || strings.Contains(strings.ToLower(setting), secret) {
			return
		}
		for _, dsn := range []string{
			"sqlserver://u:" + password + "@127.0.0.1?" + setting,
			"sqlserver://127.0.0.1?password=" + password + "&" + setting,
			"server=127.0.0.1;password=" + password + ";" + setting,
			"odbc:server=127.0.0.1;password={" + password + "};" + setting,
			"Driver={SQL Server};Server=127.0.0.1;Pwd=" + password + ";" + setting,
			"jdbc:sqlserver://127.0.0.1;password=" + password + ";" + setting,
			"mssql+pyodbc://u:" + password + "@127.0.0.1/shop?" + setting,
		} {
			if _, err := NewServer(dsn); err != nil {
				require.NotContains(t, strings.ToLower(err.Error()), secret, dsn)
			}
		}
	})
}

func FuzzEscapedSettingsArriveWhole(f *testing.F) {
	f.Add("reader", "pw", "shop@eu")
	f.Add(`DOMAIN\a@b`, ` a;b="}{'/?#% pwd=`, `d]b; '%${x}/..è`)
	f.Fuzz(func(t *testing.T, user, password, database string) {
		all := user + " " + password + " " + database
		// A setting that looks like a misplaced password is refused on purpose.
		if user == "" || password == "" || !utf8.ValidString(all) || strayPassword.MatchString(user) || strayPassword.MatchString(database) {
			return
		}
		braced := func(value string) string { return "{" + strings.ReplaceAll(value, "}", "}}") + "}" }
		list := func(quote func(string) string) string {
			return "server=127.0.0.1;user id=" + quote(user) + ";password=" + quote(password) + ";database=" + quote(database)
		}
		asURL := url.URL{Scheme: "sqlserver", User: url.UserPassword(user, password), Host: "127.0.0.1", RawQuery: "database=" + url.QueryEscape(database)}
		for _, dsn := range []string{
			asURL.String(),
			"odbc:" + list(braced),
			"jdbc:sqlserver://;" + list(braced),
			"mssql+pyodbc:///?odbc_connect=" + url.QueryEscape(list(braced)),
			list(func(value string) string { return "'" + strings.ReplaceAll(value, "'", "''") + "'" }),
		} {
			server, err := NewServer(dsn)
			require.NoError(t, err, dsn)
			require.Equal(t, []string{user, password, database}, []string{server.config.User, server.config.Password, server.config.Database}, dsn)
		}
	})
}
