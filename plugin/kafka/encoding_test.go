package kafka

import (
	"fmt"
	"strings"
	"testing"

	"github.com/redpanda-data/benthos/v4/public/service"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/tidwall/gjson"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/sr"

	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/change"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/tests/servers"
)

const (
	withSchema  = "encoding: json_with_schema"
	keysOfT     = topicOfT + "-key"
	valuesOfT   = topicOfT + "-value"
	noneMissing = `"_cdc_absent":null`
)

// columnOf takes a type such as "decimal(9,2)", with a "?" at its end if it is nullable.
func columnOf(name, declaration string) change.Column {
	column := change.Column{Name: name}
	declaration, column.Nullable = strings.CutSuffix(declaration, "?")
	base, arguments, _ := strings.Cut(declaration, "(")
	column.Base = base
	if n, _ := fmt.Sscanf(arguments, "%d,%d", &column.Precision, &column.Scale); n == 1 {
		column.Precision, column.Scale = 0, column.Precision
	}
	return column
}

// typedTable returns dbo.t with the key id, an int unless it is declared. Each column is a name, a colon and a type.
func typedTable(format change.Format, columns ...string) change.Table {
	table := tableOf("t", format, "id")
	if len(columns) == 0 || !strings.HasPrefix(columns[0], "id:") {
		columns = append([]string{"id:int"}, columns...)
	}
	for _, column := range columns {
		name, declaration, _ := strings.Cut(column, ":")
		table.Columns = append(table.Columns, columnOf(name, declaration))
	}
	return table
}

const debeziumTail = `"source":{"version":"mssql_cdc","connector":"sqlserver","name":"sqlserver","ts_ms":1,"snapshot":"false","db":"shop","sequence":null,` +
	`"ts_us":2,"ts_ns":3,"schema":"dbo","table":"t","change_lsn":"a","commit_lsn":"b","event_serial_no":1},"transaction":null,"op":"c","ts_ms":4,"ts_us":5,"ts_ns":6}`

// inserted returns the insert of a row in the table's format.
func inserted(table change.Table, row string) *service.Message {
	switch table.Stream.Format {
	case change.Debezium:
		row = `{"before":null,"after":` + row + `,` + debeziumTail
	case change.Envelope:
		row = `{"op":"insert","position":"1","key":{"id":` + gjson.Get(row, "id").Raw + `},"after":` + row + `}`
	}
	return messageOf(table, change.Insert, row)
}

func avroIn(registry *servers.Registry) string {
	return fmt.Sprintf("encoding: avro\nschema_registry: {url: %q}", registry.URL())
}

// avroRun starts an output afresh, as after a restart, and returns the values that it makes.
func avroRun(t *testing.T, registry *servers.Registry, batch ...*service.Message) (values []string) {
	t.Helper()
	entries, err := entriesOf(t, avroIn(registry)+"\ntombstones: false", batch...)
	require.NoError(t, err)
	for _, e := range entries {
		values = append(values, registry.Decode(e.Topic+"-value", e.Value))
	}
	return values
}

func TestEachTypeInEachEncoding(t *testing.T) {
	for _, each := range []struct{ declaration, value, avroType, avroValue, connectType, connectValue string }{
		{"bit", `true`, `"boolean"`, `true`, "boolean", `true`},
		{"tinyint", `255`, `{"type":"int","connect.type":"int16"}`, `255`, "int16", `255`},
		{"bigint", `-9223372036854775808`, `"long"`, `-9223372036854775808`, "int64", `-9223372036854775808`},
		{"real", `0.1`, `"float"`, `0.1`, "float", `0.1`},
		{"float", `1e+21`, `"double"`, `1e+21`, "double", `1e+21`},
		{"decimal(9,0)", `"128"`, "decimal", `"128"`, "org.apache.kafka.connect.data.Decimal", `"AIA="`},
		{"money", `"-0.0001"`, "decimal", `"-1/10000"`, "org.apache.kafka.connect.data.Decimal", `"/w=="`},
		{"date", `"1969-12-31"`, "date", `"1969-12-31T00:00:00Z"`, "org.apache.kafka.connect.data.Date", `-1`},
		{"time(3)", `"00:00:01.500"`, "time-micros", `1500000000`, "org.apache.kafka.connect.data.Time", `1500`},
		{"time(7)", `"00:00:01.0000019"`, "time-micros", `1000001000`, "io.debezium.time.NanoTime", `1000001900`},
		{"datetime", `"1969-12-31T23:59:59.997"`, "local-timestamp-micros", `"1969-12-31T23:59:59.997Z"`, "org.apache.kafka.connect.data.Timestamp", `-3`},
		{"datetime2(7)", `"9999-12-31T23:59:59.9999999"`, "local-timestamp-micros", `"9999-12-31T23:59:59.999999Z"`, "io.debezium.time.MicroTimestamp", `253402300799999999`},
		{"datetimeoffset(0)", `"0001-01-01T02:00:00+02:00"`, "timestamp-micros", `"0001-01-01T00:00:00Z"`, "io.debezium.time.ZonedTimestamp", `"0001-01-01T02:00:00+02:00"`},
		{"varbinary", `"/wA="`, `"bytes"`, `"/wA="`, "bytes", `"/wA="`},
		{"nvarchar", `"è\n\""`, `"string"`, `"è\n\""`, "string", `"è\n\""`},
		{"sql_variant", `7`, `"string"`, `"7"`, "string", `"7"`},
	} {
		t.Run(each.declaration, func(t *testing.T) {
			registry, table, row := servers.NewRegistry(t), typedTable(change.FlatRow, "v:"+each.declaration), `{"id":1,"v":`+each.value+`}`
			assert.Equal(t, []string{`{` + noneMissing + `,"id":1,"v":` + each.avroValue + `}`}, avroRun(t, registry, inserted(table, row)))
			avroType := gjson.Get(registry.Versions(valuesOfT)[0], "fields.1.type.1")
			assert.Contains(t, []string{avroType.Raw, avroType.Get("logicalType").Str}, each.avroType)

			entries, err := entriesOf(t, withSchema, inserted(table, row))
			require.NoError(t, err)
			value := gjson.ParseBytes(entries[0].Value)
			assert.Equal(t, `{"id":1,"v":`+each.connectValue+`,`+noneMissing+`}`, value.Get("payload").Raw)
			assert.Contains(t, []string{value.Get("schema.fields.1.type").Str, value.Get("schema.fields.1.name").Str}, each.connectType)
		})
	}
}

func TestDebeziumFormatHasTheConvertersSchemas(t *testing.T) {
	table := typedTable(change.Debezium, "id:smallint", "Unit-Price:decimal(9,2)?", "at:datetime2(6)", "k:float", "s:nvarchar")
	table.Name, table.Key = "Città 1", []string{"s", "k"}
	const row = `{"id":1,"Unit-Price":"AJY=","at":-1,"k":1.0,"s":"\uD83D\uDE00"}`
	entries, err := entriesOf(t, withSchema, inserted(table, row))
	require.NoError(t, err)
	assert.Equal(t, `{"schema":{"type":"struct","fields":[{"type":"string","optional":false,"field":"s"},{"type":"double","optional":false,"field":"k"}],`+
		`"optional":false,"name":"sqlserver.shop.dbo.Citt__1.Key"},"payload":{"s":"\uD83D\uDE00","k":1.0}}`, string(entries[0].Key))
	value := gjson.ParseBytes(entries[0].Value)
	assert.Equal(t, `{"before":null,"after":`+row+`,`+debeziumTail, value.Get("payload").Raw)
	assert.Equal(t, `["before","after","source","transaction","op","ts_ms","ts_us","ts_ns"]`, value.Get("schema.fields.#.field").Raw)
	assert.Equal(t, `{"type":"bytes","optional":true,"name":"org.apache.kafka.connect.data.Decimal","version":1,`+
		`"parameters":{"scale":"2","connect.decimal.precision":"9"},"field":"Unit-Price"}`, value.Get("schema.fields.0.fields.1").Raw)

	registry := servers.NewRegistry(t)
	entries, err = entriesOf(t, avroIn(registry), inserted(table, row))
	require.NoError(t, err)
	assert.Equal(t, []string{`{"type":"record","name":"Key","namespace":"sqlserver.shop.dbo.Citt__1","fields":[{"name":"s","type":"string"},{"name":"k","type":"double"}],` +
		`"connect.name":"sqlserver.shop.dbo.Citt__1.Key"}`}, registry.Versions(entries[0].Topic+"-key"))
	schema := gjson.Parse(registry.Versions(entries[0].Topic + "-value")[0])
	assert.Equal(t, `{"name":"before","type":["null",{"type":"record","name":"Value","fields":[{"name":"id","type":{"type":"int","connect.type":"int16"}},`+
		`{"name":"Unit_Price","type":["null",{"type":"bytes","scale":2,"precision":9,"connect.version":1,"connect.parameters":{"scale":"2","connect.decimal.precision":"9"},`+
		`"connect.name":"org.apache.kafka.connect.data.Decimal","logicalType":"decimal"}],"default":null},`+
		`{"name":"at","type":{"type":"long","connect.version":1,"connect.name":"io.debezium.time.MicroTimestamp"}},{"name":"k","type":"double"},{"name":"s","type":"string"}],`+
		`"connect.name":"sqlserver.shop.dbo.Citt__1.Value"}],"default":null}`, schema.Get("fields.0").Raw)
	assert.Equal(t, `{"name":"after","type":["null","Value"],"default":null}`, schema.Get("fields.1").Raw)
	assert.Regexp(t, `^\{"name":"snapshot","type":\[\{"type":"string",.*"connect.default":"false","connect.name":"io.debezium.data.Enum"\},"null"\],"default":"false"\}$`,
		schema.Get("fields.2.type.fields.4").Raw)
	assert.JSONEq(t, `{"before":null,"after":{"id":1,"Unit_Price":"3/2","at":-1,"k":1,"s":"😀"},`+debeziumTail, registry.Decode(entries[0].Topic+"-value", entries[0].Value))
}

func TestDebeziumsKeySchemaIsTakenOverWhateverTheDefaults(t *testing.T) {
	for _, theirs := range []string{`"int"`, `{"type":"int","connect.default":5},"default":5`} {
		for _, ours := range []string{"", "((5))", "((6))"} {
			registry, table := servers.NewRegistry(t), typedTable(change.Debezium)
			table.Defaults = map[string]string{"id": ours}
			registry.SeedSchema(keysOfT, 1, 77, sr.Schema{Schema: `{"type":"record","name":"Key","namespace":"sqlserver.shop.dbo.t",` +
				`"fields":[{"name":"id","type":` + theirs + `}],"connect.name":"sqlserver.shop.dbo.t.Key"}`})
			entries, err := entriesOf(t, avroIn(registry), inserted(table, `{"id":1}`))
			require.NoError(t, err)
			assert.Equal(t, []byte{0, 0, 0, 0, 77, 2}, entries[0].Key, "%s, %s", theirs, ours)
		}
	}
}

func TestDebeziumDecimalsAsStrings(t *testing.T) {
	table := typedTable(change.Debezium, "d:decimal(9,0)")
	table.Stream.DecimalStrings = true
	values := avroRun(t, servers.NewRegistry(t), inserted(table, `{"id":1,"d":"1234"}`))
	assert.JSONEq(t, `{"id":1,"d":"1234"}`, gjson.Get(values[0], "after").Raw)
}

func TestTimesBeyondDebeziumsTypeAreItsLimitsAndKeptInHeaders(t *testing.T) {
	registry, table := servers.NewRegistry(t), typedTable(change.Debezium, "from:datetime2(7)?", "to:datetime2(7)")
	const (
		far     = `{"id":1,"from":-62135596800000000000,"to":253402300799999999900}`
		clamped = `{"id":1,"from":-9223372036854775808,"to":9223372036854775807}`
		near    = `{"id":2,"from":-9223372036854775800,"to":9223372036854775800}`
	)
	for config, after := range map[string]func(value []byte) string{
		withSchema:       func(value []byte) string { return gjson.GetBytes(value, "payload.after").Raw },
		avroIn(registry): func(value []byte) string { return gjson.Get(registry.Decode(valuesOfT, value), "after").Raw },
	} {
		entries, err := entriesOf(t, config, inserted(table, far), inserted(table, near), inserted(table, `{"id":3,"from":null,"to":9223372036854775900}`))
		require.NoError(t, err)
		for i, want := range []string{clamped, near} {
			for _, column := range []string{"from", "to"} {
				assert.Equal(t, gjson.Get(want, column).Raw, gjson.Get(after(entries[i].Value), column).Raw)
			}
		}
		usual := len(entries[1].Headers)
		assert.Equal(t, []kgo.RecordHeader{
			{Key: "exact.after.from", Value: []byte("-62135596800000000000")}, {Key: "exact.after.to", Value: []byte("253402300799999999900")},
		}, entries[0].Headers[usual:])
		assert.Equal(t, []kgo.RecordHeader{{Key: "exact.after.to", Value: []byte("9223372036854775900")}}, entries[2].Headers[usual:])
	}
	assert.Len(t, registry.Versions(valuesOfT), 1)
}

func TestKeysBeyondDebeziumsTypeAreRefusedUnlessTheyAreStrings(t *testing.T) {
	table := typedTable(change.Debezium, "id:datetime2(7)")
	const far = `{"id":253402300799999999900}`
	_, err := entriesOf(t, withSchema, inserted(table, far))
	require.ErrorContains(t, err, "id: the value is outside the years 1678 to 2261")

	entries, err := entriesOf(t, withSchema, mapped(t, inserted(table, far), "root = this\nroot.after.id = this.after.id.string()"))
	require.NoError(t, err)
	assert.JSONEq(t, `{"id":"253402300799999999900"}`, gjson.GetBytes(entries[0].Key, "payload").Raw)
}

func TestAbsentIsNotNull(t *testing.T) {
	registry, table := servers.NewRegistry(t), typedTable(change.FlatRow, "old note:text", "flag:bit", "n:int?")
	assert.Equal(t, []string{
		`{"_cdc_absent":"[\"old_note\",\"flag\"]","flag":null,"id":1,"n":null,"old_note":null}`,
		`{"_cdc_absent":"[\"old_note\",\"flag\",\"n\"]","flag":null,"id":2,"n":null,"old_note":null}`,
		`{"_cdc_absent":null,"flag":true,"id":3,"n":null,"old_note":"x"}`,
	}, avroRun(t, registry, messageOf(table, change.Delete, `{"id":1,"n":null}`), messageOf(table, change.Delete, `{"id":2}`),
		inserted(table, `{"id":3,"old note":"x","flag":true,"n":null}`)))
	avroRun(t, registry, messageOf(table, change.Delete, `{"id":3}`))
	assert.Len(t, registry.Versions(valuesOfT), 1, "whichever row comes first")
}

func TestColumnsNeverShareAField(t *testing.T) {
	table := typedTable(change.FlatRow, "a b:int", "a_b:int", "1è:int", "_cdc_absent:int")
	values := avroRun(t, servers.NewRegistry(t), inserted(table, `{"id":0,"a b":1,"a_b":2,"1è":3,"_cdc_absent":4}`))
	assert.Regexp(t, `^\{"_1_u00e8":3,"_cdc_absent":null,"_cdc_absent_\w{8}":4,"a_b":1,"a_b_\w{8}":2,"id":0\}$`, values[0])
}

func TestTombstonesAndOwnKeysHaveNoSchema(t *testing.T) {
	registry, table := servers.NewRegistry(t), typedTable(change.FlatRow)
	entries, err := entriesOf(t, avroIn(registry), inserted(table, `{"id":1}`), messageOf(table, change.Delete, `{"id":1}`))
	require.NoError(t, err)
	require.Len(t, entries, 3)
	assert.JSONEq(t, `{"id":1}`, registry.Decode(keysOfT, entries[2].Key))
	assert.Equal(t, entries[0].Key, entries[2].Key)
	assert.Nil(t, entries[2].Value)

	entries, err = entriesOf(t, avroIn(registry)+"\nkey: k${! this.id }", inserted(table, `{"id":1}`))
	require.NoError(t, err)
	assert.Equal(t, "k1", string(entries[0].Key))
	assert.JSONEq(t, `{"id":1,`+noneMissing+`}`, registry.Decode(valuesOfT, entries[0].Value))
}

func TestSchemasFollowMappings(t *testing.T) {
	table := typedTable(change.Envelope, "UnitPrice:decimal(9,2)", "secret:int", "phone:int", "ref:uniqueidentifier", "n:int")
	const row = `{"id":1,"UnitPrice":"1.50","secret":7,"phone":5550100,"ref":"6f9619ff-8b86-d011-b42d-00c04fc964ff","n":3}`
	message := func() *service.Message {
		return mapped(t, inserted(table, row), `root = this
			root.tenant = "acme"
			root.after = this.after.without("UnitPrice", "secret").assign({"unit_price": this.after.UnitPrice, "phone": "***", "ref": "x".hash("md5").encode("hex"),
				"n": this.after.n / 2, "big": 9007199254740993, "ok": true, "tags": ["a"], "nothing": null})`)
	}
	registry := servers.NewRegistry(t)
	value := gjson.Parse(avroRun(t, registry, message())[0])
	assert.Equal(t, `{`+noneMissing+`,"big":9007199254740993,"id":1,"n":1.5,"ok":true,"phone":"***","ref":"9dd4e461268c8034f5c8564e155c67a6","tags":"[\"a\"]","unit_price":"3/2"}`,
		value.Get("after").Raw)
	assert.Equal(t, "acme", value.Get("tenant").Str)
	assert.Len(t, registry.Versions(valuesOfT), 1)

	entries, err := entriesOf(t, withSchema, message())
	require.NoError(t, err)
	assert.Equal(t, `["int32","bytes","string","string","double","int64","boolean","string","string"]`,
		gjson.GetBytes(entries[0].Value, `schema.fields.#(field="after").fields.#.type`).Raw)
}

func TestAMaskThatShowsLateStaysCompatible(t *testing.T) {
	table := typedTable(change.FlatRow, "phone:int?")
	for _, order := range [][]string{{`null`, `"***"`, `5`}, {`"***"`, `null`, `5`}, {`5`, `5000000000`, `0.5`, `"***"`}} {
		registry := servers.NewRegistry(t)
		// The second time round, each is the first row after a restart.
		for range 2 {
			for _, phone := range order {
				value := avroRun(t, registry, inserted(table, `{"id":1,"phone":`+phone+`}`))[0]
				assert.Equal(t, gjson.Parse(phone).String(), gjson.Get(value, "phone").String(), order)
			}
		}
		assert.Less(t, len(registry.Versions(valuesOfT)), len(order)+1, order)
	}
}

func TestWhatNoSchemaHoldsIsRefusedWithoutItsValue(t *testing.T) {
	envelope, flat := typedTable(change.Envelope), typedTable(change.FlatRow)
	var manyNames []*service.Message
	for i := range 5 {
		row := `{"id":1`
		for j := range 1000 {
			row += fmt.Sprintf(`,"c%d_%d":1`, i, j)
		}
		manyNames = append(manyNames, inserted(flat, row+"}"))
	}
	for want, batch := range map[string][]*service.Message{
		"the key no longer has the columns and types": {inserted(flat, `{"id":1}`), inserted(flat, `{"id":"secret"}`)},
		"before: it is not a JSON object":             {mapped(t, inserted(envelope, `{"id":1}`), "root = this\nroot.before = \"secret\"")},
		"changed: it is not a JSON array":             {mapped(t, inserted(envelope, `{"id":1}`), "root = this\nroot.changed = \"[\\\"secret\\\"]\"")},
		"schema: it is not a JSON object":             {messageOf(flat, change.Gap, `"secret"`)},
		"too many for a schema":                       manyNames,
	} {
		_, err := entriesOf(t, withSchema, batch...)
		require.ErrorContains(t, err, want)
		assert.NotContains(t, err.Error(), "secret")
	}
}

func TestNoticesOfAllKindsAndTablesShareOneSchema(t *testing.T) {
	registry, other := servers.NewRegistry(t), typedTable(change.Debezium)
	other.Name = "u"
	entries, err := entriesOf(t, avroIn(registry),
		messageOf(typedTable(change.Debezium), change.Gap, `{"op":"gap","table":"dbo.t","position":"1","reason":"expired","lost":{"from":"0x1","to":"0x2"}}`),
		messageOf(other, change.Heartbeat, `{"op":"heartbeat","table":"dbo.u","lsn":"0x3","position":"2","commit_time":"2027-01-02T09:15:00.123Z"}`))
	require.NoError(t, err)
	const subject = "sqlserver.shop.notices"
	assert.JSONEq(t, `["expired",{"from":"0x1","to":"0x2"}]`, gjson.Get(registry.Decode(subject+"-value", entries[0].Value), "[reason,lost]").Raw)
	assert.JSONEq(t, `["0x3","2027-01-02T09:15:00.123Z"]`, gjson.Get(registry.Decode(subject+"-value", entries[1].Value), "[lsn,commit_time]").Raw)
	assert.JSONEq(t, `{"schema":"dbo","table":"u","op":"heartbeat","id":null}`, registry.Decode(subject+"-key", entries[1].Key))
	assert.Len(t, registry.Versions(subject+"-value"), 1)
}
