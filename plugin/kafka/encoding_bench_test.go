package kafka

import (
	"testing"

	"github.com/redpanda-data/benthos/v4/public/service"
	"github.com/stretchr/testify/require"

	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/internal/conf"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/change"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/tests/servers"
)

// BenchmarkEncodings makes the records of 1,000 messages.
func BenchmarkEncodings(b *testing.B) {
	const common = `{"id":123456,"account":123456370368,"name":"Customer number 123456","active":true,"ref":"0001e240-4455-6677-8899-aabbccddeeff",`
	for format, row := range map[change.Format]string{
		change.Envelope: common + `"amount":"23456.56","updated":"2027-01-02T09:02:32.4064320"}`,
		change.Debezium: common + `"amount":"I8q4","updated":1798880552406432000}`,
	} {
		table := typedTable(format, "account:bigint?", "name:nvarchar?", "active:bit?", "ref:uniqueidentifier?", "amount:decimal(18,2)?", "updated:datetime2(7)?")
		var batch service.MessageBatch
		for range 1000 {
			batch = append(batch, inserted(table, row))
		}
		for encoding, fields := range map[string]string{encodingJSON: "", encodingWithSchema: withSchema, encodingAvro: avroIn(servers.NewRegistry(b))} {
			b.Run(string(format)+"/"+encoding, func(b *testing.B) {
				parsed, err := spec().ParseYAML("brokers: []\n"+fields, nil)
				require.NoError(b, err)
				r := readRecorder(conf.NewReader(parsed))
				b.ReportAllocs()
				for b.Loop() {
					_, _, err := r.entries(b.Context(), batch)
					require.NoError(b, err)
				}
			})
		}
	}
}
