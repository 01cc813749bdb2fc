package e2e

import (
	"flag"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/benthosmssqlcdc/benthos-mssql-cdc/tests/harness"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/tests/standin"
)

var updateStatements = flag.Bool("update", false, "rewrite tests/sqlserver/testdata/statements")

const (
	statementsDir    = "../sqlserver/testdata/statements"
	statementsAdvice = "If that is meant, run `make docs` and review the difference in tests/sqlserver/testdata/statements."
)

// TestRecordedStatementsAreThoseSent keeps a file for each distinct request that the product sends.
func TestRecordedStatementsAreThoseSent(t *testing.T) {
	t.Parallel()
	harness.NeedStandIn(t, "hooks")
	sent := &requestLog{texts: map[string]bool{}}
	t.Run("scenarios", func(t *testing.T) {
		for name, scenario := range statementScenarios {
			t.Run(name, func(t *testing.T) {
				t.Parallel()
				scenario(t, sent)
			})
		}
	})
	if t.Failed() {
		return
	}

	want := statementFiles(sent.all())
	if *updateStatements {
		require.NoError(t, os.RemoveAll(statementsDir))
		require.NoError(t, os.MkdirAll(statementsDir, 0o755))
		for name, text := range want {
			require.NoError(t, os.WriteFile(filepath.Join(statementsDir, name), []byte(text), 0o644))
		}
	}
	recorded := recordedStatements(t)
	assert.Empty(t, lacking(want, recorded), "The product sends requests that are not recorded. "+statementsAdvice)
	assert.Empty(t, lacking(recorded, want), "The product no longer sends these recorded requests. "+statementsAdvice)
}

func recordedStatements(t *testing.T) map[string]string {
	entries, err := os.ReadDir(statementsDir)
	require.NoError(t, err, statementsAdvice)
	files := map[string]string{}
	for _, entry := range entries {
		text, err := os.ReadFile(filepath.Join(statementsDir, entry.Name()))
		require.NoError(t, err)
		files[entry.Name()] = string(text)
	}
	return files
}

// lacking lists the files whose text is not among the others, each under its name.
func lacking(files, others map[string]string) (listed string) {
	texts := slices.Collect(maps.Values(others))
	for _, name := range slices.Sorted(maps.Keys(files)) {
		if !slices.Contains(texts, files[name]) {
			listed += "\n-- " + name + "\n" + files[name]
		}
	}
	return listed
}

// requestLog collects the distinct requests of the product's login, over many servers.
type requestLog struct {
	mu    sync.Mutex // guards texts
	texts map[string]bool
}

// listOfTables marks the requests that name all of a pipeline's tables. Timing decides whether
// a short run sends them, so only the live scenario records them, and it waits for them.
const listOfTables = "FROM (VALUES (0, "

// lockName matches the part of a lock's name that differs in each run.
var lockName = regexp.MustCompile(`('mssql_cdc\w*:)[^']+`)

// start starts a server whose requests are collected, but for those with a listOfTables and the monitor's look at a table, which is as timed.
func (l *requestLog) start(t *testing.T) *harness.Server {
	return l.startKeeping(t, func(text string) bool {
		return !strings.Contains(text, listOfTables) && statementTopic(text) != "check-altered"
	})
}

func (l *requestLog) startKeeping(t *testing.T, keep func(text string) bool) *harness.Server {
	s := harness.Start(t, standin.Options{})
	s.OnRequest(func(request standin.Request) standin.Fault {
		if request.Login == harness.Reader && keep(request.Text) {
			l.mu.Lock()
			defer l.mu.Unlock()
			l.texts[lockName.ReplaceAllString(strings.TrimSpace(request.Text), "${1}<id>")+"\n"] = true
		}
		return standin.Fault{}
	})
	return s
}

func (l *requestLog) all() []string {
	l.mu.Lock()
	defer l.mu.Unlock()
	return slices.Sorted(maps.Keys(l.texts))
}

// await waits for a request that is sent by a timer, which a short run might not reach.
func (l *requestLog) await(t *testing.T, topic string) {
	harness.Eventually(t, "the request "+topic, func() bool {
		return slices.ContainsFunc(l.all(), func(text string) bool { return statementTopic(text) == topic })
	})
}

// statementTopics name a request by the first pattern that it matches.
var statementTopics = []struct{ name, pattern string }{
	{"shared-use", `^USE `},
	// The locks are released unless their session ends first, which timing decides.
	{"release-shared-lock", `\]\.sys\.sp_executesql.*sp_releaseapplock`},
	{"shared-lock-take", `\]\.sys\.sp_executesql.*sp_getapplock`},
	{"shared-lock-confirm", `\]\.sys\.sp_executesql.*APPLOCK_MODE`},
	{"shared-poll", `\]\.sys\.sp_executesql`},
	{"manage-create", `sp_cdc_enable_table`},
	{"manage-drop", `sp_cdc_disable_table`},
	{"setup-tables", `is_tracked_by_cdc = 0`},
	{"setup-columns", `TYPE_NAME\(system_type_id\), max_length`},
	{"try-condition", `TOP \(0\) 1 FROM`},
	{"last-idle-scan", `dm_cdc_log_scan_sessions`},
	{"lock-take", `sp_getapplock`},
	{"lock-confirm", `APPLOCK_MODE`},
	{"lock-test", `APPLOCK_TEST`},
	{"poll-changed-tables", `IF EXISTS \(SELECT 1 FROM cdc`},
	{"poll-min-lsns", `SELECT v\.i, sys\.fn_cdc_get_min_lsn`},
	{"order-find-conflict", `HAVING MIN\(CASE`},
	{"order-surviving-keys", `__\$operation\] <> 1`},
	{"count-changes", `SELECT COUNT.*cdc\.\[`},
	{"read-net", `fn_cdc_get_net_changes.*ORDER BY`},
	{"read-change-table-inside-transaction", `@command`},
	{"read-change-table", `TOP \(@rows\)[^\n]*_CT\]`},
	{"read-function", `TOP \(@rows\)[^\n]*fn_cdc_get_all_changes`},
	{"snapshot-boundary", `@skip`},
	{"snapshot-partitions-with-rows", `COUNT[^\n]*\$PARTITION`},
	{"snapshot-rows", `SET TEXTSIZE.*DEADLOCK_PRIORITY`},
	{"snapshot-row-estimate", `SUM\(p\.\[rows\]\)`},
	{"read-recheck", `TOP \(0\).*fn_cdc_get_min_lsn`},
	{"check-altered", `^SET [^\n]*\nSELECT TOP \(0\)[^\n]*\nSELECT column_id[^;]*;\s*$`},
	{"describe-function", `TOP \(0\)[^\n]*fn_cdc_get_`},
	{"describe-change-table", `TOP \(0\)[^\n]*_CT\]`},
	{"describe-table", `TOP \(0\)`},
	{"describe-partitioning", `sys\.partition_schemes`},
	{"database", `USER_NAME\(\)`},
	{"list-databases", `sys\.databases`},
	{"platform", `EngineEdition`},
	{"poll-newest-commit", `@seen`},
	{"commits-up-to", `@lsns`},
	{"commits-in-range", `TOP \(@rows\).*lsn_time_mapping`},
}

var (
	// systemName is the topic of any other request: the first system object or function that it uses.
	systemName    = regexp.MustCompile(`\b(?:sys|cdc)\.(?:sp_cdc_|fn_cdc_)?(\w+)|\b([A-Z]+_[A-Z_]+|SERVERPROPERTY|DATABASEPROPERTYEX)\(`)
	scenarioTable = regexp.MustCompile(`dbo(?:\]\.\[|_)([a-z]+)`)
)

func statementTopic(text string) string {
	for _, topic := range statementTopics {
		if regexp.MustCompile("(?s)" + topic.pattern).MatchString(text) {
			return topic.name
		}
	}
	if match := systemName.FindStringSubmatch(text); match != nil {
		return strings.ToLower(strings.ReplaceAll(match[1]+match[2], "_", "-"))
	}
	return "other"
}

// statementFiles names each text by its topic and its table, with a number if others share both.
func statementFiles(texts []string) map[string]string {
	groups := map[string][]string{}
	for _, text := range texts {
		name := statementTopic(text)
		if table := scenarioTable.FindStringSubmatch(text); table != nil {
			name += "." + table[1]
		}
		groups[name] = append(groups[name], text)
	}
	files := map[string]string{}
	for name, group := range groups {
		if len(group) == 1 {
			files[name+".sql"] = group[0]
			continue
		}
		for i, text := range group {
			files[fmt.Sprintf("%s.%d.sql", name, i+1)] = text
		}
	}
	return files
}
