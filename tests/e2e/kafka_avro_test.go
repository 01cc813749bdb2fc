package e2e

import (
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/tidwall/gjson"

	"github.com/benthosmssqlcdc/benthos-mssql-cdc/tests/harness"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/tests/servers"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/tests/standin"
)

func avroFields(registry *servers.Registry) string {
	return fmt.Sprintf("encoding: avro\n    schema_registry: {url: %q}", registry.URL())
}

// avroBriefs is briefs for a topic in Avro.
func avroBriefs(cluster kafkaCluster, registry *servers.Registry, topic, path string) (briefs []string) {
	for _, record := range cluster.records(topic) {
		value := "tombstone"
		if record.Value != nil {
			value = gjson.Get(registry.Decode(topic+"-value", record.Value), path).String()
		}
		briefs = append(briefs, registry.Decode(topic+"-key", record.Key)+" "+value)
	}
	return briefs
}

func TestKafkaAvroExample(t *testing.T) {
	t.Parallel()
	s, cluster, registry := prodottiForExport(t), startKafka(t, 1), servers.NewRegistry(t)
	drain := drainingExample(t, s, "kafka-avro.yaml", "KAFKA_BROKERS="+cluster.brokers(), "REGISTRY_URL="+registry.URL())
	drain()
	s.Commit(changesForExport)
	drain()
	assert.Equal(t, []string{`{"ID":1} ["read","11/10"]`, `{"ID":2} ["read","2"]`, `{"ID":1} ["update","6/5"]`, `{"ID":2} ["delete"]`, `{"ID":2} tombstone`, `{"ID":3} ["insert","3"]`},
		avroBriefs(cluster, registry, topicOf(s, "Prodotti"), "[op,after.Prezzo]"))
	assert.Len(t, registry.Versions(topicOf(s, "Prodotti")+"-value"), 1)
}

// A type marked as a mapping's would tell that a schema and the input's messages disagree.
func TestKafkaSchemasHoldEveryTypeAndNoticeAsTheInputSendsThem(t *testing.T) {
	t.Parallel()
	s := harness.Start(t, standin.Options{NullBitsInDeletes: true})
	everyType(s, harness.ChangeTable)
	s.Commit("UPDATE t SET id = 3 WHERE id = 1; DELETE t")

	for _, format := range []string{"envelope", "row", "debezium"} {
		pipeline := func() harness.Pipeline {
			return s.Pipeline(settings{"format": format, "mode": "all_with_old", "notices": []string{"schema", "transaction"}})
		}
		// The last year fits no Debezium timestamp.
		const mapping = "\n  processors: [{mapping: 'root = content().re_replace_all(\"253402300799999999900\", \"0\")'}]"
		inAvro, inJSON, registry := startKafka(t, 1), startKafka(t, 1), servers.NewRegistry(t)
		inAvro.drain(pipeline(), avroFields(registry)+mapping)
		inJSON.drain(pipeline(), "encoding: json_with_schema"+mapping)

		for _, topic := range []string{topicOf(s, "t"), "sqlserver." + s.Database + ".notices", "sqlserver.transaction"} {
			decoded := avroBriefs(inAvro, registry, topic, "@this")
			require.NotEmpty(t, decoded, topic)
			require.Len(t, registry.Versions(topic+"-value"), 1, "%s, %s", format, topic)
			assert.NotContains(t, registry.Versions(topic + "-value")[0], "mssql_cdc_mapped", "%s, %s", format, topic)

			schemas := inJSON.briefs(topic, "schema")
			require.Len(t, schemas, len(decoded))
			assert.NotContains(t, strings.Join(schemas, ""), "mssql_cdc_mapped", "%s, %s", format, topic)
		}
	}
}

func TestKafkaAvroFollowsATableThroughAlterAndANewInstance(t *testing.T) {
	t.Parallel()
	for _, format := range []string{"envelope", "debezium"} {
		s, cluster, registry := serverWith(t, harness.ChangeTable), startKafka(t, 1), servers.NewRegistry(t)
		s.Table(harness.ChangeTable, "t", "id int PRIMARY KEY, n int NOT NULL, old int NOT NULL")
		pipeline := s.Pipeline(settings{"format": format})
		s.Commit("INSERT t VALUES (1, 1, 1)")
		cluster.drain(pipeline, avroFields(registry))

		s.Exec("ALTER TABLE t ALTER COLUMN n bigint NOT NULL; ALTER TABLE t DROP COLUMN old; ALTER TABLE t ADD added int NOT NULL DEFAULT (1 + 1)")
		s.Commit("INSERT t (id, n) VALUES (2, 5000000000)")
		s.Enable(harness.ChangeTable, "t", "dbo_t_v2")
		s.Commit("INSERT t (id, n, added) VALUES (3, 3, 7)")
		cluster.drain(pipeline, avroFields(registry))

		assert.Equal(t, []string{`{"id":1} [1,1]`, `{"id":2} [5000000000]`, `{"id":3} [3,7]`},
			strings.Split(strings.ReplaceAll(strings.Join(avroBriefs(cluster, registry, topicOf(s, "t"), "after.[n,old,added]"), "\n"), ",null", ""), "\n"), format)
		assert.Len(t, registry.Versions(topicOf(s, "t")+"-key"), 1)
	}
}

func TestKafkaDebeziumSchemasHaveTheDefaultsThatTheLoginSees(t *testing.T) {
	t.Parallel()
	s := serverWith(t, harness.ChangeTable)
	s.Table(harness.ChangeTable, "t", "id int PRIMARY KEY, n int NULL DEFAULT 5, s nvarchar(10) NOT NULL DEFAULT N'it''s', at datetime DEFAULT GETDATE()")
	s.Exec("GRANT SELECT ON dbo.t TO reader")
	s.Commit("INSERT t (id, n, at) VALUES (1, NULL, NULL)")
	const row = `{"id":1,"n":null,"s":"it's","at":null}`
	for _, defaults := range []string{`[]`, `[5,"it's"]`} {
		for _, start := range []string{"earliest", "snapshot"} {
			cluster := startKafka(t, 1)
			cluster.drain(s.Pipeline(settings{"format": "debezium", "start_from": start}), "encoding: json_with_schema")
			value := cluster.records(topicOf(s, "t"))[0].Value
			assert.Equal(t, defaults, gjson.GetBytes(value, "schema.fields.1.fields.#.default").Raw, start)
			assert.JSONEq(t, row, gjson.GetBytes(value, "payload.after").Raw, start)
		}
		s.Exec("GRANT VIEW DEFINITION ON dbo.t TO reader")
	}
}
