//go:build interop

package e2e

import (
	"bytes"
	"cmp"
	"crypto/rand"
	"fmt"
	"os"
	"os/exec"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/tidwall/gjson"

	"github.com/benthosmssqlcdc/benthos-mssql-cdc/tests/harness"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/tests/servers"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/tests/standin"
)

// readWithConfluent returns an array of the records in all topics with a prefix.
func readWithConfluent(t *testing.T, broker string, registry *servers.Registry, prefix string) gjson.Result {
	command := exec.Command(cmp.Or(os.Getenv("PYTHON"), "python3"), "testdata/read_avro.py", broker, registry.URL(), prefix)
	var log bytes.Buffer
	command.Stderr, command.Env = &log, append(os.Environ(), "PYTHONUTF8=1")
	lines, err := command.Output()
	require.NoError(t, err, "$PYTHON needs confluent-kafka[avro]\n%s", &log)
	return gjson.Parse("[" + strings.ReplaceAll(strings.TrimSpace(string(lines)), "\n", ",") + "]")
}

func TestKafkaAvroIsReadByConfluentsClient(t *testing.T) {
	broker := servers.SharedKafka(t)
	s := harness.Start(t, standin.Options{})
	s.Exec(`CREATE TABLE dbo.t ([Order ID] int PRIMARY KEY, price decimal(38,2), born date, alarm time(6), seen datetime2(6), sent datetimeoffset(0),
		ref uniqueidentifier, photo varbinary(4), [Città] nvarchar(10), note text, small tinyint, ratio float); GRANT SELECT ON dbo.t TO reader`)
	s.Exec("INSERT t ([Order ID]) VALUES (1)")
	s.Enable(harness.ChangeTable, "t", "dbo_t")
	s.Capture()

	const (
		price  = `"price":"Decimal('-123456789012345678901234567890123456.70')"`
		ownRow = `{"Order_ID":2,` + price + `,"born":"datetime.date(1969, 12, 31)","alarm":"datetime.time(9, 15, 0, 123456)",` +
			`"seen":"datetime.datetime(2027, 1, 2, 9, 15, 0, 123456)","sent":"datetime.datetime(2027, 1, 2, 8, 15, tzinfo=datetime.timezone.utc)",` +
			`"ref":"UUID('00112233-4455-6677-8899-aabbccddeeff')","photo":"b'\\xff\\x00'","Citt_u00e0":"è😀","note":"n","small":255,"ratio":0.1,"_cdc_absent":null}`
		debeziumRow = `{"Order_ID":2,` + price + `,"born":-1,"alarm":33300123456,"seen":1798881300123456,"sent":"2027-01-02T09:15:00+01:00",` +
			`"ref":"00112233-4455-6677-8899-AABBCCDDEEFF","photo":"b'\\xff\\x00'","Citt_":"è😀","note":"n","small":255,"ratio":0.1}`
	)
	for _, each := range []struct{ format, newRow, want, oldNote, wantOld, counts string }{
		{"envelope", "value.after", ownRow, "value.before._cdc_absent", `["note"]`, "value.tables.0.count"},
		{"row", "value", ownRow, "value._cdc_absent", `["note"]`, "value.tables.0.count"},
		{"debezium", "value.after", debeziumRow, "value.op", "d", "value.data_collections.0.event_count"},
	} {
		registry, prefix := servers.NewRegistry(t), "avro"+rand.Text()
		output := fmt.Sprintf("output:\n  cdc_kafka:\n    brokers: [%q]\n    topic_prefix: %s\n    %s\n", broker, prefix, avroFields(registry))
		pipeline := s.Pipeline(settings{"format": each.format, "start_from": "snapshot", "stop_at": "latest", "notices": []string{"schema", "snapshot_end", "transaction"}})
		require.Zero(t, pipeline.Spawn(output).Wait())
		s.Commit(`INSERT t VALUES (2, -123456789012345678901234567890123456.7, '1969-12-31', '09:15:00.123456', '2027-01-02T09:15:00.123456',
			'2027-01-02T09:15:00+01:00', '00112233-4455-6677-8899-aabbccddeeff', 0xFF00, N'è😀', 'n', 255, 0.1); DELETE t WHERE [Order ID] = 2`)
		require.Zero(t, pipeline.Spawn(output).Wait())

		records := readWithConfluent(t, broker, registry, prefix)
		changes := records.Get(`#(key.Order_ID=2)#`).Array()
		require.Len(t, changes, 3, records.Raw)
		assert.Equal(t, each.want, changes[0].Get(each.newRow).Raw, each.format)
		assert.Equal(t, each.wantOld, changes[1].Get(each.oldNote).Str, each.format)
		assert.Equal(t, "null", changes[2].Get("value").Raw, "a tombstone")
		assert.Equal(t, "[2]", records.Get(`#(topic=".transaction")#.`+each.counts).Raw, each.format)
		assert.NotEmpty(t, records.Get(`#(key.op="snapshot_end").value.began`).Str, each.format)
		assert.Equal(t, "Order ID", records.Get(`#(key.op="schema").value.columns.0.name`).Str, each.format)
	}
}
