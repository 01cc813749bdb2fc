package kafka

import (
	"encoding/base64"
	"encoding/pem"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/redpanda-data/benthos/v4/public/service"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/tidwall/gjson"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/sr"
	"github.com/twmb/franz-go/pkg/sr/srfake"

	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/internal/sink"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/internal/sink/link"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/change"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/outputtest"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/tests/servers"
)

func TestAlteredTablesRegisterCompatibleVersions(t *testing.T) {
	type stage struct{ columns, row string }
	for name, stages := range map[string][2]stage{
		"int to bigint":       {{"v:int", `"v":1`}, {"v:bigint", `"v":5000000000`}},
		"real to float":       {{"v:real", `"v":0.5`}, {"v:float", `"v":0.1`}},
		"a new NOT NULL":      {{"v:int", `"v":1`}, {"v:int w:int", `"v":1,"w":2`}},
		"NULL to NOT NULL":    {{"v:int?", `"v":null`}, {"v:int", `"v":1`}},
		"one column for more": {{"v:int w:int", `"v":1,"w":2`}, {"x:bit", `"x":true`}},
		"a wider key":         {{"id:int v:int", `"v":1`}, {"id:bigint v:int", `"v":1`}},
	} {
		for _, format := range []change.Format{change.Envelope, change.FlatRow, change.Debezium} {
			// A replay, or an older capture instance, brings the old columns after the new.
			for _, order := range [][]int{{0, 1, 0, 1}, {1, 0, 1, 0}} {
				registry := servers.NewRegistry(t)
				for _, i := range order {
					row := `{"id":1,` + stages[i].row + `}`
					value := gjson.Parse(avroRun(t, registry, inserted(typedTable(format, strings.Fields(stages[i].columns)...), row))[0])
					if format != change.FlatRow {
						value = value.Get("after")
					}
					assert.JSONEq(t, row, strings.Replace(value.Raw, noneMissing+",", "", 1), "%s, %s, %v", name, format, order)
				}
				assert.LessOrEqual(t, len(registry.Versions(valuesOfT)), 2, "%s, %s, %v", name, format, order)
				if format != change.Debezium {
					assert.Len(t, registry.Versions(keysOfT), 1, "a key keeps its bytes")
				}
			}
		}
	}
}

func TestANewScaleIsRegisteredWithAWarning(t *testing.T) {
	registry, c := servers.NewRegistry(t), startCluster(t, kfake.AllowAutoTopicCreation())
	out, err := outputtest.Open(t, outputName, fmt.Sprintf("brokers: [%q], encoding: avro, schema_registry: {url: %q}", c.ListenAddrs()[0], registry.URL()))
	require.NoError(t, err)
	for _, declaration := range []string{"decimal(9,2)", "decimal(18,2)", "decimal(18,4)"} {
		assert.NotContains(t, out.Log(), "another scale")
		_, err := out.Write(service.MessageBatch{inserted(typedTable(change.FlatRow, "price:"+declaration), `{"id":1,"price":"1.50"}`)})
		require.NoError(t, err)
	}
	assert.Contains(t, out.Log(), valuesOfT+", price has another scale")
	assert.Len(t, registry.Versions(valuesOfT), 3)
}

func TestTheRegistryIsAskedOnceForEachShape(t *testing.T) {
	registry, table := servers.NewRegistry(t), typedTable(change.Debezium, "flag:bit")
	var requests atomic.Int32
	registry.ClearInterceptors()
	registry.Intercept(func(http.ResponseWriter, *http.Request) bool {
		requests.Add(1)
		return false
	})
	var batch service.MessageBatch
	for id := range 100 {
		batch = append(batch, inserted(table, fmt.Sprintf(`{"id":%d,"flag":true}`, id)))
	}
	avroRun(t, registry, batch...)
	assert.EqualValues(t, 6, requests.Swap(0), "a search, the latest version and the registration, for the key and the value")

	require.NoError(t, registry.SetMode("", sr.ModeReadOnly))
	avroRun(t, registry, batch...)
	assert.EqualValues(t, 2, requests.Load(), "after a restart, a search for each")
}

func TestARefusalBlocksAndAnOutageIsTriedAgain(t *testing.T) {
	registry, c := servers.NewRegistry(t), startCluster(t, kfake.AllowAutoTopicCreation())
	var status atomic.Int32
	registry.Intercept(func(w http.ResponseWriter, _ *http.Request) bool {
		if status.Load() != 0 {
			w.WriteHeader(int(status.Load()))
		}
		return status.Load() != 0
	})
	out := c.output(avroIn(registry))
	batch := service.MessageBatch{
		inserted(typedTable(change.FlatRow, "v:int"), `{"id":1,"v":1}`), inserted(typedTable(change.FlatRow, "v:varchar"), `{"id":2,"v":"a"}`),
	}
	for code, lasting := range map[int32]bool{503: false, 429: false, 403: true, 404: true, 302: true} {
		status.Store(code)
		refusal := sink.RefusalOf(out.WriteBatch(t.Context(), batch))
		assert.Contains(t, refusal.Reason, fmt.Sprint("answered ", code))
		assert.Equal(t, lasting, refusal.Lasting, code)
	}

	status.Store(0)
	refusal := sink.RefusalOf(out.WriteBatch(t.Context(), batch))
	assert.True(t, refusal.Lasting)
	assert.Regexp(t, "for the subject "+valuesOfT+`, .* 409 Conflict \(.*\); .*compatibility to NONE`, refusal.Reason)
	assert.Len(t, c.written(topicOfT), 1, "the row ahead")

	registry.ClearInterceptors()
	require.NoError(t, out.WriteBatch(t.Context(), batch[1:]))
	assert.Len(t, c.written(topicOfT), 2)

	registry.Close()
	refusal = sink.RefusalOf(out.WriteBatch(t.Context(), service.MessageBatch{inserted(typedTable(change.FlatRow), `{"id":3}`)}))
	assert.False(t, refusal.Lasting)
	assert.Contains(t, refusal.Reason, "cannot use the schema registry at 127.0.0.1")
}

func TestRegistryLoginAndTLS(t *testing.T) {
	basic := base64.StdEncoding.EncodeToString([]byte("ada:hunter@2"))
	registry := servers.NewRegistry(t, srfake.WithAuth("Basic "+basic))
	server := httptest.NewTLSServer(registry.Handler())
	defer server.Close()
	trust := fmt.Sprintf("tls: {root_cas: %q}", pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: server.Certificate().Raw}))
	echo := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, request *http.Request) {
		_, password, _ := request.BasicAuth()
		w.WriteHeader(http.StatusUnauthorized)
		_, _ = fmt.Fprintf(w, `{"error_code":401,"message":"bad %s in %s"}`, password, request.Header.Get("Authorization"))
	}))
	defer echo.Close()

	const login = `, username: ada, password: "hunter@2"`
	for settings, want := range map[string]string{
		"url: " + server.URL + "/, " + trust + login:                                       "",
		"url: " + strings.Replace(server.URL, "//", "//ada:hunter%402@", 1) + ", " + trust: "",
		"url: " + server.URL + ", " + trust:                                                "check schema_registry.username and password",
		"url: " + server.URL + login:                                                       "schema_registry.tls.root_cas_file",
		"url: " + strings.Replace(echo.URL, "http", "https", 1) + login:                    "does not speak TLS",
		"url: " + echo.URL + login:                                                         "(bad … in Basic …)",
	} {
		message := inserted(typedTable(change.FlatRow), `{"id":1}`)
		_, err := entriesOf(t, "encoding: avro\nschema_registry: {"+settings+"}", message)
		if want == "" {
			require.NoError(t, err)
			continue
		}
		require.ErrorContains(t, err, want)
		assert.True(t, messageFailure(message, err).Lasting, want)
		assert.NotContains(t, err.Error(), "hunter")
	}
}

func TestMistakesInTheRegistrysSettings(t *testing.T) {
	for fields, want := range map[string]string{
		"encoding: avro": "schema_registry.url: encoding: avro needs it",
		"schema_registry: {url: 'http://127.0.0.1:1'}":                                       "set encoding: avro",
		"encoding: avro\nschema_registry: {url: '127.0.0.1:1'}":                              "write https://",
		"encoding: avro\nschema_registry: {url: 'http://a:hunter/2@127.0.0.1:1'}":            "percent-encode",
		"encoding: avro\nschema_registry: {url: 'http://a:1,hunter@127.0.0.1:1'}":            "percent-encode",
		"encoding: avro\nschema_registry: {url: 'http://127.0.0.1:1', password: hunter}":     "both a username and a password",
		"encoding: avro\nschema_registry: {url: 'http://127.0.0.1:1', tls: {enabled: true}}": "never encrypted",
	} {
		_, err := open(t, "brokers: ['127.0.0.1:1']\n"+fields)
		require.ErrorContains(t, err, want)
		assert.NotContains(t, err.Error(), "hunter")
	}
}

func TestSubjectNameStrategies(t *testing.T) {
	for strategy, subject := range map[string]string{"record": "mssql_cdc.dbo.t.Value", "topic_record": "all-mssql_cdc.dbo.t.Value"} {
		registry := servers.NewRegistry(t)
		entries, err := entriesOf(t, fmt.Sprintf("topic: all\nencoding: avro\nschema_registry: {url: %q, subject_name_strategy: %s}", registry.URL(), strategy),
			inserted(typedTable(change.FlatRow), `{"id":1}`))
		require.NoError(t, err)
		assert.JSONEq(t, `{"id":1,`+noneMissing+`}`, registry.Decode(subject, entries[0].Value))
	}
}

func TestCheckReportsWhatTheRegistryWouldRefuse(t *testing.T) {
	registry, c := servers.NewRegistry(t), startCluster(t, kfake.AllowAutoTopicCreation(), kfake.SeedTopics(1, topicOfT, "sqlserver.shop.notices"))
	check := func(fields, column string) ([]link.Refusal, error) {
		return c.output(avroIn(registry)+fields).Check(t.Context(), link.Owner{}, []change.Table{typedTable(change.Envelope, column)})
	}
	reasons := func(column string) (all string) {
		refusals, err := check("", column)
		require.NoError(t, err)
		for _, refusal := range refusals {
			all += refusal.Table.Name + ": " + refusal.Reason + "\n"
		}
		return all
	}
	assert.Empty(t, reasons("v:int"))
	assert.False(t, registry.SubjectExists(valuesOfT), "it registers nothing")

	avroRun(t, registry, inserted(typedTable(change.Envelope, "v:int"), `{"id":1,"v":1}`))
	assert.Empty(t, reasons("v:bigint"))
	assert.Regexp(t, "^t: for the subject "+valuesOfT+", .*incompatible.*\n$", reasons("v:varchar"))

	require.NoError(t, registry.SetMode(valuesOfT, sr.ModeReadOnly))
	assert.Empty(t, reasons("v:int"), "it has the schema that a run makes")
	assert.Contains(t, reasons("v:bigint"), "set the subject's mode to READWRITE")

	registry.Close()
	for _, fields := range []string{"", "\ntopic: ${! this.op }\nnotices_topic: ${! this.op }"} {
		_, err := check(fields, "v:int")
		require.ErrorContains(t, err, "cannot use the schema registry")
	}
}
