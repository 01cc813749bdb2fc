package e2e

import (
	"encoding/base64"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/tidwall/gjson"

	"github.com/benthosmssqlcdc/benthos-mssql-cdc/tests/harness"
)

// These tests say what Debezium 3.6 puts into Kafka, byte for byte. They never parse a record, since that would hide its spelling.

var (
	debeziumClock = regexp.MustCompile(`"ts_ms":\d{13}|"ts_us":\d{16}|"ts_ns":\d{19}`)
	debeziumLSN   = regexp.MustCompile(`[0-9a-f]{8}:[0-9a-f]{8}:[0-9a-f]{4}`)
)

// debeziumRecords gives "key value" for each record of a topic, with T for each time of day and L for each LSN.
func debeziumRecords(cluster kafkaCluster, topic string) (records []string) {
	for _, record := range cluster.records(topic) {
		text := debeziumLSN.ReplaceAllString(string(record.Key)+" "+string(record.Value), "L")
		records = append(records, debeziumClock.ReplaceAllStringFunc(text, func(field string) string { return field[:len(`"ts_ms":`)] + "T" }))
	}
	return records
}

func TestDebeziumRecordsFieldByField(t *testing.T) {
	harness.OnBothPaths(t, func(t *testing.T, path harness.Path) {
		s, cluster := serverWith(t, path), startKafka(t, 1)
		s.Table(path, "trips", "rider nvarchar(9) NOT NULL, km float NOT NULL, fare real, route ntext, photo image, PRIMARY KEY (km, rider)")
		s.Commit("INSERT trips VALUES (N'Zoë 🚲', 12, 0.00025, N'north', 0x07)")
		pipeline := s.Pipeline(withTransactions).With(settings{"format": "debezium", "start_from": "snapshot"})
		cluster.drain(pipeline, "")
		s.Commit("UPDATE trips SET fare = 30000000")
		s.Commit("UPDATE trips SET rider = N'Al' + NCHAR(8) + NCHAR(27)")
		cluster.drain(pipeline, "")

		record := func(key, before, after, snapshot, changeLSN, serial, transaction, op string) string {
			return key + ` {"before":` + before + `,"after":` + after + `,"source":{"version":"mssql_cdc","connector":"sqlserver","name":"sqlserver","ts_ms":T,` +
				`"snapshot":"` + snapshot + `","db":"` + s.Database + `","sequence":null,"ts_us":T,"ts_ns":T,"schema":"dbo","table":"trips","change_lsn":` + changeLSN +
				`,"commit_lsn":"L","event_serial_no":` + serial + `},"transaction":` + transaction + `,"op":"` + op + `","ts_ms":T,"ts_us":T,"ts_ns":T}`
		}
		const (
			zoe, al       = `"rider":"Zoë \uD83D\uDEB2"`, `"rider":"Al\b\u001B"`
			oldKey        = `{"km":12.0,` + zoe + `}`
			cheap, dear   = `,"km":12.0,"fare":2.5E-4,`, `,"km":12.0,"fare":3.0E7,`
			known         = `"route":"north","photo":"Bw=="}`
			placeholder   = "__debezium_unavailable_value"
			first, second = `{"id":"L","total_order":1,"data_collection_order":1}`, `{"id":"L","total_order":2,"data_collection_order":2}`
		)
		unknown := `"route":"` + placeholder + `","photo":"` + base64.StdEncoding.EncodeToString([]byte(placeholder)) + `"}`
		assert.Equal(t, []string{
			record(oldKey, "null", `{`+zoe+cheap+known, "last", "null", "null", "null", "r"),
			record(oldKey, `{`+zoe+cheap+unknown, `{`+zoe+dear+known, "false", `"L"`, "2", first, "u"),
			record(oldKey, `{`+zoe+dear+`"route":null,"photo":null}`, "null", "false", `"L"`, "1", first, "d"),
			oldKey + " ",
			record(`{"km":12.0,`+al+`}`, "null", `{`+al+dear+known, "false", `"L"`, "2", second, "c"),
		}, debeziumRecords(cluster, topicOf(s, "trips")))

		const begin = `{"id":"L"} {"status":"BEGIN","id":"L","event_count":null,"data_collections":null,"ts_ms":T}`
		end := `{"id":"L"} {"status":"END","id":"L","event_count":%d,"data_collections":[{"data_collection":"` + s.Database + `.dbo.trips","event_count":%[1]d}],"ts_ms":T}`
		assert.Equal(t, []string{begin, fmt.Sprintf(end, 1), begin, fmt.Sprintf(end, 2)}, debeziumRecords(cluster, "sqlserver.transaction"))

		update, notice := cluster.records(topicOf(s, "trips"))[1].Value, cluster.records("sqlserver.transaction")[1]
		id := gjson.GetBytes(update, "source.commit_lsn").Str
		assert.Equal(t, []string{id, id, id}, []string{gjson.GetBytes(update, "transaction.id").Str, gjson.GetBytes(notice.Key, "id").Str, gjson.GetBytes(notice.Value, "id").Str})
		assert.Equal(t, gjson.GetBytes(update, "source.ts_ms").Int(), gjson.GetBytes(notice.Value, "ts_ms").Int())
	})
}

func TestDebeziumSnapshotMarkers(t *testing.T) {
	t.Parallel()
	for name, each := range map[string]struct {
		rows []int
		want string
	}{
		"several tables":    {[]int{3, 0, 1, 2, 3, 0}, "first true last_in last_in first_in last_in first_in true last"},
		"an empty first":    {[]int{0, 2}, "first_in last"},
		"a lone first row":  {[]int{1, 1}, "first last"},
		"a table in chunks": {[]int{25}, "first" + strings.Repeat(" true", 23) + " last"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := serverWith(t, harness.ChangeTable)
			// They are read by name, whichever was made first.
			for i, rows := range slices.Backward(each.rows) {
				s.Table(harness.ChangeTable, fmt.Sprint("t", i), idAndValue)
				s.InsertRange(fmt.Sprint("t", i), 1, rows, max(rows, 1))
			}
			s.Capture()
			assert.Equal(t, each.want, snapshotMarkers(t, s))
		})
	}
	t.Run("no key, and a whole number of chunks", func(t *testing.T) {
		t.Parallel()
		s := serverWith(t, harness.ChangeTable)
		s.Table(harness.ChangeTable, "t", "id int, v varchar(20)")
		s.InsertRange("t", 1, 20, 20)
		assert.Equal(t, "first"+strings.Repeat(" true", 18)+" last", snapshotMarkers(t, s))
	})
}

// snapshotMarkers reads in chunks of ten rows.
func snapshotMarkers(t *testing.T, s *harness.Server) string {
	var markers []string
	for _, m := range s.Pipeline(settings{"format": "debezium", "start_from": "snapshot", "snapshot_rows_per_second": 100}).Drain() {
		require.Equal(t, "r", m.Op)
		markers = append(markers, strings.TrimSuffix(gjson.Get(m.Body, "source.snapshot").Str, "_data_collection"))
	}
	return strings.Join(markers, " ")
}

func TestDebeziumHasTheServersBytesOfHierarchyAndSpatialValues(t *testing.T) {
	harness.OnBothPaths(t, func(t *testing.T, path harness.Path) {
		s := serverWith(t, path)
		s.Table(path, "t", "node hierarchyid PRIMARY KEY, place geography")
		for i := range 12 {
			s.Commit("INSERT t VALUES ('/2/%d/', geography::STGeomFromText('POINT (%[1]d 40)', 4326))", i)
		}
		var want []string
		for i := range 12 {
			var node, place []byte
			require.NoError(t, s.Admin.QueryRow(fmt.Sprintf("SELECT node, place FROM t WHERE node = CAST('/2/%d/' AS hierarchyid)", i)).Scan(&node, &place))
			want = append(want, fmt.Sprintf(`{"node":%q,"place":%q}`, base64.StdEncoding.EncodeToString(node), base64.StdEncoding.EncodeToString(place)))
		}
		// The snapshot takes two chunks, whose boundary is still a path.
		for _, start := range []string{"earliest", "snapshot"} {
			var got []string
			for _, value := range drainDebezium(t, s, settings{"start_from": start, "snapshot_rows_per_second": 100}) {
				got = append(got, string(value.After))
			}
			assert.Equal(t, want, got, start)
		}
	})
}
