package e2e

import (
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/benthosmssqlcdc/benthos-mssql-cdc/tests/harness"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/tests/standin"
)

var (
	loggedText  = regexp.MustCompile(`msg=("(?:[^"\\]|\\.)*")`)
	printedTSQL = regexp.MustCompile(`: ((?:/\*|EXEC |GRANT |CREATE |USE ).*;)`)
)

// remedyIn returns the T-SQL that a message asks a person to run.
func remedyIn(t *testing.T, text string) string {
	t.Helper()
	match := printedTSQL.FindStringSubmatch(text)
	require.NotNil(t, match, text)
	return match[1]
}

// loggedRemedy waits for a line of the log that has the fragment, and returns its T-SQL.
func loggedRemedy(t *testing.T, run *harness.Run, fragment string) string {
	t.Helper()
	run.AwaitLog(fragment)
	lines := loggedText.FindAllStringSubmatch(run.Log(), -1)
	line, err := strconv.Unquote(lines[slices.IndexFunc(lines, func(match []string) bool { return strings.Contains(match[1], fragment) })][1])
	require.NoError(t, err)
	return remedyIn(t, line)
}

// instanceSettings returns what a second instance must keep.
func instanceSettings(t *testing.T, s *harness.Server, instance string) (kept [4]string) {
	t.Helper()
	const text = "SELECT role_name, index_name, filegroup_name, supports_net_changes FROM cdc.change_tables WHERE capture_instance = @p1"
	require.NoError(t, s.Admin.QueryRow(text, instance).Scan(&kept[0], &kept[1], &kept[2], &kept[3]))
	return kept
}

func TestPrintedInstanceKeepsAllThatTheFirstHad(t *testing.T) {
	harness.OnBothPaths(t, func(t *testing.T, path harness.Path) {
		harness.NeedStandIn(t, "filegroups without files")
		s := serverWith(t, path, "t_2") // its instance has the obvious name
		s.Exec("ALTER DATABASE shop ADD FILEGROUP changes; CREATE TABLE t (id int PRIMARY KEY, code int NOT NULL); CREATE UNIQUE INDEX [by code] ON t (code)")
		s.Enable(path, "t", "dbo_t", "@index_name = N'by code'", "@role_name = N'gate'", "@filegroup_name = N'changes'", "@supports_net_changes = 0")
		s.Exec("GRANT SELECT ON t TO reader; ALTER ROLE gate ADD MEMBER reader")
		s.Capture()
		run := s.Pipeline(settings{"capture_instances": []string{"dbo.t"}, "read_from": path}).Start(nil)
		run.AwaitStart()

		s.Exec("ALTER TABLE t ADD c int")
		s.Commit("INSERT t VALUES (1, 10, 1)")
		s.Exec(loggedRemedy(t, run, "dbo_t lacks the columns c."))
		s.Commit("INSERT t VALUES (2, 20, 2)")
		assert.Equal(t, instanceSettings(t, s, "dbo_t"), instanceSettings(t, s, "dbo_t_3"))
		loggedRemedy(t, run, "no longer needs dbo_t.")

		// The first instance is still there, and a table can have only two.
		s.Exec("ALTER TABLE t ADD d int")
		s.Commit("INSERT t VALUES (3, 30, 3, 3)")
		s.Exec(loggedRemedy(t, run, "dbo_t_3 lacks the columns d."))
		s.Commit("INSERT t VALUES (4, 40, 4, 4)")
		s.Exec(loggedRemedy(t, run, "no longer needs dbo_t_3."))
		s.Commit("INSERT t VALUES (5, 50, 5, 5)")

		messages := run.Await(5)
		assert.Equal(t, []string{"insert 10", "insert 20", "insert 30", "insert 40", "insert 50"}, harness.Briefs(messages))
		assert.JSONEq(t, `{"id":5,"code":50,"c":5,"d":5}`, string(messages[4].After))
	})
}

func TestColumnsLeftOutOnPurposeStayOutAndAreNoWarning(t *testing.T) {
	t.Parallel()
	s := serverWith(t, harness.Function)
	s.Exec("CREATE TABLE t (id int PRIMARY KEY, pin int, [v,]]] int, email varchar(9), ssn varchar(9)); GRANT SELECT ON t (id, [v,]]], email) TO reader")
	s.Enable(harness.Function, "t", "dbo_t", "@captured_column_list = N'id, [v,]]], email'")
	s.Exec("ALTER TABLE t ALTER COLUMN ssn varchar(20)")
	s.Commit("INSERT t VALUES (1, 1, 1, 'secret', 'secret')")
	pipeline := s.Pipeline(settings{"exclude_columns": []string{"dbo.t.email", "dbo.*.phone*"}})
	run := pipeline.With(settings{"exclude_columns": []string{"dbo.t.email"}}).Start(nil)
	run.Await(1)
	run.Stop()
	assert.NotContains(t, run.Log(), "level=WARN")

	s.Exec("ALTER TABLE t ADD phone varchar(9), c int")
	s.Commit("INSERT t VALUES (2, 2, 2, 'secret', 'secret', 'secret', 2)")
	run = pipeline.Start(nil)
	s.Exec(loggedRemedy(t, run, "dbo_t lacks the columns c."))
	s.Commit("INSERT t VALUES (3, 3, 3, 'secret', 'secret', 'secret', 3)")
	assert.JSONEq(t, `{"id":3,"v,]":3,"c":3}`, string(run.Await(2)[1].After))
	s.Exec(loggedRemedy(t, run, "no longer needs dbo_t."))
	run.Stop()
	assert.Equal(t, 1, strings.Count(run.Log(), "lacks the columns"))

	// Another pipeline, without exclude_columns, gets no more from the new instance.
	assert.Equal(t, []string{`{"id":3,"v,]":3,"c":3}`}, afters(s.Pipeline(nil).Drain()))
}

func TestEachRefusalsStatementLetsThePipelineRun(t *testing.T) {
	t.Parallel()
	long := strings.Repeat("x", 96)
	for name, c := range map[string]struct {
		table, columns, ddl string
		given, then         settings
	}{
		"the change table":   {"t", idAndValue, "", settings{"read_from": "change_table"}, nil},
		"a masked key":       {"t", "id int MASKED WITH (FUNCTION = 'default()') PRIMARY KEY, v int", "", nil, nil},
		"a hidden table":     {"t", idAndValue, "REVOKE SELECT ON t FROM reader", settings{"capture_instances": []string{"dbo.t"}}, nil},
		"net by a found key": {long, "id int NOT NULL UNIQUE, v int", "", settings{"mode": "net"}, settings{"exclude": []string{"dbo_" + long}}},
	} {
		t.Run(name, func(t *testing.T) {
			s := serverWith(t, harness.Function)
			s.Table(harness.Function, c.table, c.columns)
			s.Exec("SET NOCOUNT ON; " + c.ddl)
			s.Capture()
			s.Exec(remedyIn(t, s.Pipeline(c.given).Start(nil).Stopped()))
			s.Commit("INSERT %s VALUES (7, NULL)", c.table)
			assert.Equal(t, inserts(7, 7), harness.Briefs(s.Pipeline(c.given).With(c.then).Drain()))
		})
	}
}

func TestStatementsForADatabaseThatIsNotReadyWork(t *testing.T) {
	t.Parallel()
	s := harness.StartWithoutCDC(t, standin.Options{})
	s.Exec("DROP USER reader")
	harness.NeedStandIn(t, "login that is named as its user")
	s.Exec(remedyIn(t, s.Pipeline(nil).Start(nil).Stopped()))
	s.Exec(remedyIn(t, s.Pipeline(nil).Start(nil).Stopped()))
	s.Table(harness.Function, "t", idAndValue)
	s.InsertRange("t", 1, 1, 1)
	assert.Equal(t, inserts(1, 1), harness.Briefs(s.Pipeline(nil).Start(nil).Await(1)))
}

func TestStatementsForTheJobsWork(t *testing.T) {
	t.Parallel()
	s := serverWith(t, harness.Function, "t")
	s.InsertRange("t", 1, 1, 1)
	idleFor(s, 60*time.Hour)
	output, _ := acceptThenHang(0)
	asAdmin := s.Pipeline(settings{"connection_string": s.URL()}) // only such a login is told the retention
	blocked := asAdmin.Start(output)
	s.Exec(loggedRemedy(t, blocked, "cleanup can remove undelivered changes"))
	blocked.Abort()

	s.Exec("INSERT t VALUES (2, 'a')")
	s.AdvanceClock(time.Hour)
	run := asAdmin.Start(nil)
	run.AwaitLog("the capture job has stalled")
	s.Exec(regexp.MustCompile(`start the job with (EXEC [\w.]+)`).FindStringSubmatch(run.Log())[1])
	assert.Equal(t, inserts(1, 2), harness.Briefs(run.Await(2)))
	assert.NotContains(t, run.Log(), "cleanup can remove")
}
