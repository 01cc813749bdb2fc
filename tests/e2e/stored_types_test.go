package e2e

import (
	"encoding/json"
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/change"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/tests/harness"
)

const utf8Collation = " COLLATE Latin1_General_100_CI_AS_SC_UTF8"

// onEachWayOfReading gives a test the first row of dbo.t from each path, from the net function and from a snapshot.
func onEachWayOfReading(t *testing.T, s *harness.Server, test func(t *testing.T, m message, row map[string]any)) {
	for _, way := range []settings{{"read_from": "change_table"}, {"read_from": "function"}, {"mode": "net"}, fromSnapshot} {
		t.Run(fmt.Sprint(way), func(t *testing.T) {
			m := s.Pipeline(way).Drain()[0]
			var row map[string]any
			require.NoError(t, json.Unmarshal(m.After, &row))
			test(t, m, row)
		})
	}
}

func declarations(t *testing.T, m message) (types []string) {
	var info change.Table
	require.NoError(t, json.Unmarshal([]byte(m.Meta[change.MetaTableInfo]), &info))
	for _, column := range info.Columns {
		types = append(types, column.Declaration())
	}
	return types
}

func TestTextArrivesWhateverTheWireCallsIt(t *testing.T) {
	t.Parallel()
	harness.NeedStandIn(t, "types of SQL Server 2025")
	s := serverWith(t, harness.ChangeTable)
	s.Exec("CREATE TYPE dbo.note FROM nvarchar(max)")
	s.Table(harness.ChangeTable, "t", strings.ReplaceAll("id int PRIMARY KEY, short varchar(20)@, padded char(4)@, medium varchar(5000)@, "+
		"small varchar(max)@, between_limits varchar(max)@, large varchar(max)@, alias dbo.note, j json, v vector(2), greek sql_variant, n sql_variant", "@", utf8Collation))
	want := map[string]any{
		"id": 1.0, "short": "è日😀", "padded": "abcd", "medium": strings.Repeat("a", 4998) + "è", "small": "hello world!",
		"between_limits": strings.Repeat("a", 7000), "large": strings.Repeat("日😀", 3000), "alias": "è",
		"j": `{"a":"è"}`, "v": "[1.0000000e+000,-5.0000000e-001]", "greek": "αβ", "n": 7.0,
	}
	s.Commit(`INSERT t VALUES (1, N'%s', 'abcd', N'%s', 'hello world!', '%s', N'%s', N'è', N'{"a": "è"}', '[1, -0.5]', `+
		"CAST(N'αβ' COLLATE Greek_CI_AS AS varchar(5)), 7)", want["short"], want["medium"], want["between_limits"], want["large"])

	onEachWayOfReading(t, s, func(t *testing.T, m message, row map[string]any) {
		assert.Equal(t, want, row)
		assert.Equal(t, []string{"int", "varchar(20)", "char(4)", "varchar(5000)", "varchar(max)", "varchar(max)", "varchar(max)", "nvarchar(max)",
			"json", "vector", "sql_variant", "sql_variant"}, declarations(t, m))
	})

	// The catalog forgets a dropped column, and its changes are still there.
	s.Exec("ALTER TABLE t DROP COLUMN small; ALTER TABLE t DROP COLUMN j; ALTER TABLE t DROP COLUMN v")
	s.Capture()
	old := s.Pipeline(nil).Drain()[0]
	assert.Subset(t, harness.ParseRow(old.After), harness.Row{"small": `"hello world!"`, "j": `"{\"a\":\"è\"}"`, "v": `"[1.0000000e+000,-5.0000000e-001]"`})
	assert.Contains(t, declarations(t, old), "json")
}

func TestSnapshotSeeksByAUTF8KeyOfAnyLength(t *testing.T) {
	t.Parallel()
	harness.NeedStandIn(t, "counters")
	const rows = 600
	for _, length := range []int{30, 5000} {
		s := serverWith(t, harness.Function)
		s.Exec("CREATE TABLE t (id varchar(%d)%s PRIMARY KEY); GRANT SELECT ON t TO reader", length, utf8Collation)
		require.NoError(t, s.BulkInsert(s.Database, "dbo.t", rows, rows, func(i int) []any { return []any{fmt.Sprint("日😀è", i)} }))
		s.Enable(harness.Function, "t", "dbo_t")
		s.Capture()
		// The rate makes chunks of 50 rows.
		messages := s.Pipeline(fromSnapshot).With(settings{"snapshot_rows_per_second": 500}).Drain()
		assert.Len(t, messages, rows+1)
		assert.Equal(t, s.Rows("t"), harness.Replica{}.Apply(messages...))
		assert.Less(t, s.LoginStats(harness.Reader).RowsExamined, int64(4*rows))
	}
}

func TestMaskedColumnsArriveAsTheLoginSeesThem(t *testing.T) {
	t.Parallel()
	s := serverWith(t, harness.ChangeTable)
	const email, plain = " MASKED WITH (FUNCTION = 'email()')", " MASKED WITH (FUNCTION = 'default()')"
	s.Table(harness.ChangeTable, "t", "id int PRIMARY KEY, a varchar(30)"+email+", b varchar(max)"+email+", c nvarchar(max)"+email+
		", d varbinary(max)"+plain)
	s.Commit("INSERT t VALUES (1, 'ada@a.org', 'bob@b.org', N'èva@c.org', 0x010203)")

	onEachWayOfReading(t, s, func(t *testing.T, _ message, row map[string]any) {
		assert.Equal(t, []any{"aXXX@XXXX.com", "bXXX@XXXX.com", "èXXX@XXXX.com"}, []any{row["a"], row["b"], row["c"]})
		assert.NotEqual(t, "AQID", row["d"])
	})
	s.Exec("GRANT UNMASK TO reader")
	onEachWayOfReading(t, s, func(t *testing.T, _ message, row map[string]any) {
		assert.Equal(t, map[string]any{"id": 1.0, "a": "ada@a.org", "b": "bob@b.org", "c": "èva@c.org", "d": "AQID"}, row)
	})
}
