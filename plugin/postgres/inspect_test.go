package postgres

import (
	"fmt"
	"strings"
	"testing"

	"github.com/redpanda-data/benthos/v4/public/service"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/internal/sink"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/internal/sink/link"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/change"
)

func openTestInspector(t *testing.T, dsn, fields string) sink.Inspector {
	opened, err := sink.InspectorFor(outputType)(fmt.Sprintf("dsn: %q\n%s", dsn, fields), service.MockResources())
	require.NoError(t, err)
	t.Cleanup(func() { _ = opened.Close(t.Context()) })
	return opened
}

// check connects as the output does.
func (s *rig) check(fields string, sources ...*source) []link.Refusal {
	var tables []change.Table
	for _, src := range sources {
		tables = append(tables, src.Table)
	}
	refusals, err := openTestInspector(s.t, s.output.settings.dsn, fields).Check(s.t.Context(), s.input.owner, tables)
	require.NoError(s.t, err)
	return refusals
}

func TestCheckFindsWhatTheOutputWouldRefuse(t *testing.T) {
	s := newLinkedRig(t, "")
	good, keyless := newSource("good", intType), newKeyless(intType)
	assert.Empty(t, s.check("", good, keyless))
	assert.Equal(t, []string{"NULL"}, s.Rows("SELECT to_regnamespace('dbo')"))
	s.write(append(good.snapshot(), keyless.snapshot()...)...)
	assert.Empty(t, s.check("", good, keyless))
	receipts, err := openTestInspector(t, s.DSN, "").(link.Destination).Receipts(t.Context(), s.input.owner)
	require.NoError(t, err)
	assert.Equal(t, s.input.confirmed, receipts)

	finds := func(want, fields string, sources ...*source) {
		t.Helper()
		refusals := s.check(fields, sources...)
		require.Len(t, refusals, 1, want)
		assert.Contains(t, refusals[0].Reason, want)
		assert.Equal(t, sources[len(sources)-1].Name, refusals[0].Table.Name)
	}
	flat, unordered, partial := newSource("a", intType), newSource("b", intType), newSource("c", intType)
	flat.Stream.Format, unordered.Stream.Unordered, partial.Stream.FromSnapshot = change.FlatRow, true, false
	finds("format: envelope", "", flat)
	finds("max_in_flight: 1", "", unordered)
	finds("no snapshot is on its way", "", partial)
	finds("without_key: replicate", "without_key: reject", keyless)
	finds("collides", "table: one", good, keyless)
	finds("that table is the replica", "mode: history", good)
	assert.Empty(t, s.check("table: ${! @mine }", good, keyless), "the name is not known before a run")
	s.Exec("CREATE TABLE dbo.heap (id int)")
	finds("no primary key or unique index", "", newSource("heap", intType))

	s.restart(s.asNewUser(`GRANT USAGE ON SCHEMA dbo TO %[1]s; GRANT ALL ON ALL TABLES IN SCHEMA dbo TO %[1]s; REVOKE DELETE ON dbo.t FROM %[1]s;
		ALTER TABLE dbo.good ENABLE ROW LEVEL SECURITY`), "")
	finds("lacks DELETE", "", keyless)
	finds("row-level security", "", good)
	finds("CREATE on the schema", "", newSource("new", intType))
	finds("CREATE on the database", "schema: other", good)
	s.input.owner = link.Owner{Checkpoint: "second", Key: "other"}
	finds("another pipeline feeds it", "", good)
}

func TestCheckNamesWhatKeepsItFromConnecting(t *testing.T) {
	t.Parallel()
	for dsn, want := range map[string]string{
		server.DSN("missing"): "Create the database",
		strings.Replace(server.DSN("postgres"), server.Password, "secret", 1): "Check the user and password",
		strings.Replace(server.DSN("postgres"), "disable", "verify-full", 1):  "sslmode=disable",
	} {
		_, err := openTestInspector(t, dsn, "").Check(t.Context(), link.Owner{}, nil)
		require.ErrorContains(t, err, want)
		assert.True(t, sink.RefusalOf(err).Lasting, want)
		assert.False(t, isUnreachable(err), want)
		assert.NotContains(t, err.Error(), "secret")
	}
}
