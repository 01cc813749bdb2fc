package e2e

import (
	"context"
	"encoding/json"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/redpanda-data/benthos/v4/public/service"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/benthosmssqlcdc/benthos-mssql-cdc/tests/harness"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/tests/standin"
)

func operationsAndBodies(messages []message) (lines []string) {
	for _, m := range messages {
		lines = append(lines, m.Meta["operation"]+" "+m.Body)
	}
	return lines
}

func TestRowFormat(t *testing.T) {
	harness.OnBothPaths(t, func(t *testing.T, path harness.Path) {
		s := harness.Start(t, standin.Options{NullBitsInDeletes: true})
		s.Table(path, "t", "id int PRIMARY KEY, note text NOT NULL, flag bit NOT NULL")
		s.Commit("INSERT t VALUES (1, 'a', 0)")
		s.Commit("UPDATE t SET flag = 1")
		snapshot := s.Pipeline(settings{"format": "row", "start_from": "snapshot"})
		assert.Equal(t, []string{`read {"id":1,"note":"a","flag":true}`}, operationsAndBodies(snapshot.Drain()), "no notices by default")
		asked := s.Pipeline(snapshot.Settings).With(settings{"notices": []string{"snapshot_end"}}).Drain()
		assert.Equal(t, "snapshot_end", asked[1].Op)
		s.Commit("DELETE t")

		const inserted, deleted = `insert {"id":1,"note":"a","flag":false}`, `delete {"id":1}`
		assert.Equal(t, []string{inserted, `update {"id":1,"note":"a","flag":true}`, deleted}, operationsAndBodies(s.Pipeline(settings{"format": "row"}).Drain()))

		// The restart falls between the two messages of the update.
		withOld := s.Pipeline(batchesOf(1)).With(settings{"format": "row", "mode": "all_with_old"})
		assert.Equal(t, []string{inserted, `update_before {"id":1,"flag":false}`, `update_after {"id":1,"note":"a","flag":true}`, deleted},
			operationsAndBodies(append(takeBatches(t, withOld, 2), withOld.Drain()...)))
	})
}

type debeziumValue struct {
	Before, After json.RawMessage
	Op            string
	Source        map[string]json.RawMessage
	Millis        int64 `json:"ts_ms"`
}

func drainDebezium(t *testing.T, s *harness.Server, given settings) (values []debeziumValue) {
	s.Pipeline(settings{"format": "debezium", "stop_at": "latest"}).With(given).Start(func(_ context.Context, batch []message, _ service.MessageBatch) error {
		for _, m := range batch {
			var value debeziumValue
			if err := json.Unmarshal([]byte(m.Body), &value); err != nil {
				t.Error(err)
			}
			values = append(values, value)
		}
		return nil
	}).Finish()
	return values
}

func TestDebeziumEnvelope(t *testing.T) {
	harness.OnBothPaths(t, func(t *testing.T, path harness.Path) {
		s := serverWith(t, path)
		s.Table(path, "t", idAndValue+", body nvarchar(max), note text NOT NULL")
		s.Commit("INSERT t VALUES (1, 'a', N'long', 'n')")
		s.Commit("UPDATE t SET v = 'b'")
		updatedAt := strings.ToLower(s.MaxLSN())
		s.Commit("UPDATE t SET id = 2")
		committed, err := time.Parse(time.RFC3339, s.Pipeline(nil).Drain()[1].CommitTime)
		require.NoError(t, err)

		values := drainDebezium(t, s, settings{"debezium": settings{"topic_prefix": "erp"}})
		var lines []string
		for _, value := range values {
			lines = append(lines, fmt.Sprintf("%s %s %s", value.Op, value.Before, value.After))
		}
		require.Equal(t, []string{
			`c null {"id":1,"v":"a","body":"long","note":"n"}`,
			`u {"id":1,"v":"a","body":"__debezium_unavailable_value","note":"__debezium_unavailable_value"} {"id":1,"v":"b","body":"long","note":"n"}`,
			`d {"id":1,"v":"b","body":"long","note":"__debezium_unavailable_value"} null`,
			`c null {"id":2,"v":"b","body":"long","note":"n"}`,
		}, lines)

		assert.WithinDuration(t, time.Now(), time.UnixMilli(values[1].Millis), harness.Patience)
		assert.Regexp(t, `^"[0-9a-f]{8}:[0-9a-f]{8}:[0-9a-f]{4}"$`, string(values[1].Source["change_lsn"]))
		delete(values[1].Source, "change_lsn")
		source, err := json.Marshal(values[1].Source)
		require.NoError(t, err)
		assert.JSONEq(t, fmt.Sprintf(`{"version":"mssql_cdc","connector":"sqlserver","name":"erp","ts_ms":%d,"snapshot":"false","db":%q,"sequence":null,`+
			`"ts_us":%d,"ts_ns":%d,"schema":"dbo","table":"t","commit_lsn":"%s:%s:%s","event_serial_no":2}`,
			committed.UnixMilli(), s.Database, committed.UnixMicro(), committed.UnixNano(), updatedAt[2:10], updatedAt[10:18], updatedAt[18:]), string(source))

		read := drainDebezium(t, s, fromSnapshot)
		require.Len(t, read, 1)
		assert.Equal(t, `r "last"`, fmt.Sprintf("%s %s", read[0].Op, read[0].Source["snapshot"]))
	})
}

// Debezium's offsets hold a commit_lsn whose transaction it may have sent only in part.
func TestCutOverFromAnotherReadersLastLSN(t *testing.T) {
	t.Parallel()
	s := serverWith(t, harness.ChangeTable, "t")
	s.InsertRange("t", 1, 6, 2)
	var lastSent string
	require.NoError(t, json.Unmarshal(drainDebezium(t, s, nil)[2].Source["commit_lsn"], &lastSent))

	for _, offset := range []string{lastSent, "0x" + strings.ReplaceAll(lastSent, ":", "")} {
		assert.Equal(t, inserts(3, 6), harness.Briefs(s.Pipeline(settings{"start_from": offset}).Drain()))
	}
}

func TestDebeziumValues(t *testing.T) {
	t.Parallel()
	cases := [][3]string{
		{"decimal(10,2)", "1.28", `"AIA="`},
		{"decimal(10,2)", "-1.28", `"gA=="`},
		{"decimal(10,2)", "0", `"AA=="`},
		{"decimal(38,0)", "-99999999999999999999999999999999999999", `"tMSzV6V5O4X2dd3AAAAAAQ=="`},
		{"money", "1", `"JxA="`},
		{"date", "'1969-12-31'", `-1`},
		{"time(3)", "'00:00:01.5'", `1500`},
		{"time(6)", "'00:00:01.5'", `1500000`},
		{"time(7)", "'23:59:59.9999999'", `86399999999900`},
		{"smalldatetime", "'1970-01-01T00:01:00'", `60000`},
		{"datetime", "'1969-12-31T23:59:59.997'", `-3`},
		{"datetime2(4)", "'1970-01-01T00:00:00.0001'", `100`},
		{"datetime2", "'1970-01-01T00:00:01'", `1000000000`},
		{"datetime2", "'9999-12-31T23:59:59.9999999'", `253402300799999999900`},
		{"datetime2", "'0001-01-01T00:00:00.0000001'", `-62135596799999999900`},
		{"datetime2", "'0001-01-01'", `-62135596800000000000`},
		{"real", "2", `2.0`},
		{"float", "-0.00001", `-1.0E-5`},
		{"datetimeoffset", "'2027-01-02T09:15:00.12+01:00'", `"2027-01-02T09:15:00.12+01:00"`},
		{"uniqueidentifier", "'00112233-4455-6677-8899-aabbccddeeff'", `"00112233-4455-6677-8899-AABBCCDDEEFF"`},
		{"varbinary(2)", "0xFFFE", `"//4="`},
	}
	columns, literals, want := "id int PRIMARY KEY", "1", harness.Row{"id": "1"}
	for i, each := range cases {
		columns, literals = fmt.Sprintf("%s, c%d %s", columns, i, each[0]), literals+", "+each[1]
		want[fmt.Sprint("c", i)] = each[2]
	}
	s := serverWith(t, harness.Function)
	s.Table(harness.Function, "t", columns)
	s.Commit("INSERT t VALUES (" + literals + ")")

	assert.Equal(t, want, harness.ParseRow(drainDebezium(t, s, nil)[0].After))
	asText := drainDebezium(t, s, settings{"debezium": settings{"decimal_handling": "string"}})
	assert.Equal(t, `"-1.28"`, harness.ParseRow(asText[0].After)["c1"])
	requireFault(t, s.Pipeline(settings{"format": "debezium", "mode": "net"}), "format", "needs the old rows")
}
