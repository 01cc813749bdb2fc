package e2e

import (
	"fmt"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/benthosmssqlcdc/benthos-mssql-cdc/tests/harness"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/tests/standin"
)

func TestEnvelopeAndMetadata(t *testing.T) {
	harness.OnBothPaths(t, func(t *testing.T, path harness.Path) {
		s := harness.Start(t, standin.Options{})
		minute := `\d{4}-\d\d-\d\dT\d\d:\d\d`
		if s.HasStandIn("clock") {
			s.SetClock(time.Date(2027, 1, 2, 9, 15, 0, 0, time.UTC))
			minute = "2027-01-02T09:15"
		}
		s.Table(path, "Prodotti", "ID int PRIMARY KEY, Nome nvarchar(100), Prezzo decimal(10,2)")
		s.Commit("INSERT Prodotti VALUES (7, N'Caffè', 1.1)")
		s.Commit("UPDATE Prodotti SET Prezzo = 1.2")
		updatedAt := s.MaxLSN()
		s.Commit("DELETE Prodotti")

		const cheap, dear = `{"ID":7,"Nome":"Caffè","Prezzo":"1.10"}`, `{"ID":7,"Nome":"Caffè","Prezzo":"1.20"}`
		for mode, before := range map[string]string{"all": "", "all_with_old": `"before":` + cheap + ","} {
			messages := s.Pipeline(settings{"mode": mode}).Drain()
			require.Len(t, messages, 3)
			for i, rest := range []string{`"after":` + cheap, before + `"after":` + dear + `,"changed":["Prezzo"]`, `"before":` + dear} {
				m := messages[i]
				assert.Equal(t, fmt.Sprintf(`{"op":%q,"database":%q,"table":"dbo.Prodotti","lsn":%q,"position":%q,"commit_time":%q,"key":{"ID":7},%s}`,
					[]string{"insert", "update", "delete"}[i], s.Database, m.LSN, m.Position, m.CommitTime, rest), m.Body)
				assert.Regexp(t, "^"+minute+`:\d\d\.\d{3}Z$`, m.CommitTime)
				assert.Regexp(t, `^[0-9A-F]{54}$`, m.Position)
			}
			// Benthos adds a hash of each part of the schema.
			messages[1].Meta["schema"] = regexp.MustCompile(`"fingerprint":"\w+",`).ReplaceAllString(messages[1].Meta["schema"], "")
			assert.Equal(t, map[string]string{
				"database":         s.Database,
				"database_schema":  "dbo",
				"table":            "Prodotti",
				"operation":        "update",
				"lsn":              updatedAt,
				"capture_instance": "dbo_Prodotti",
				"commit_time":      messages[1].CommitTime,
				"schema": `{"children":[{"name":"ID","type":"INT32"},{"name":"Nome","optional":true,"type":"STRING"},` +
					`{"name":"Prezzo","optional":true,"type":"STRING"}],"name":"Prodotti","type":"OBJECT"}`,
				"table_info": `{"database":"` + s.Database + `","schema":"dbo","name":"Prodotti","columns":[{"name":"ID","type":"int","nullable":false},` +
					`{"name":"Nome","type":"nvarchar","length":100,"nullable":true},` +
					`{"name":"Prezzo","type":"decimal","precision":10,"scale":2,"nullable":true}],"key":["ID"],"stream":{"format":"envelope"}}`,
			}, messages[1].Meta)
		}
	})
}

// foreign is text for a varchar column in another code page than the database's.
// Microsoft says that capture may damage that, so the external server gets a few ASCII characters instead.
func foreign(text string) string {
	if harness.External() {
		return fmt.Sprintf("%X", []rune(text)[0])
	}
	return text
}

// typeCases give a column's type, a T-SQL value, and its JSON.
var typeCases = [][3]string{
	{"bit", "1", `true`},
	{"tinyint", "255", `255`},
	{"smallint", "-32768", `-32768`},
	{"int", "2147483647", `2147483647`},
	{"bigint", "-9223372036854775808", `-9223372036854775808`},
	{"decimal(38,0)", "99999999999999999999999999999999999999", `"99999999999999999999999999999999999999"`},
	{"decimal(38,38)", "-0.00000000000000000000000000000000000001", `"-0.00000000000000000000000000000000000001"`},
	{"numeric(10,2)", "1.1", `"1.10"`},
	{"decimal(5,2)", "0", `"0.00"`},
	{"money", "-922337203685477.5808", `"-922337203685477.5808"`},
	{"smallmoney", "-0.5", `"-0.5000"`},
	{"real", "0.1", `0.1`},
	{"real", "3.4028234e38", `3.4028235e+38`},
	{"float", "0.1", `0.1`},
	{"float", "-1.7976931348623157e308", `-1.7976931348623157e+308`},
	{"date", "'0001-01-01'", `"0001-01-01"`},
	{"date", "'9999-12-31'", `"9999-12-31"`},
	{"time(0)", "'09:15:00'", `"09:15:00"`},
	{"time(3)", "'09:15:00.1'", `"09:15:00.100"`},
	{"time", "'23:59:59.9999999'", `"23:59:59.9999999"`},
	{"smalldatetime", "'2079-06-06T23:59:00'", `"2079-06-06T23:59:00"`},
	{"datetime", "'1753-01-01T00:00:00.003'", `"1753-01-01T00:00:00.003"`},
	{"datetime", "'9999-12-31T23:59:59.997'", `"9999-12-31T23:59:59.997"`},
	{"datetime2(0)", "'0001-01-01T00:00:00'", `"0001-01-01T00:00:00"`},
	{"datetime2", "'9999-12-31T23:59:59.9999999'", `"9999-12-31T23:59:59.9999999"`},
	{"datetimeoffset(2)", "'2027-01-02T09:15:00.12+00:00'", `"2027-01-02T09:15:00.12+00:00"`},
	{"datetimeoffset", "'2027-01-02T09:15:00-09:30'", `"2027-01-02T09:15:00.0000000-09:30"`},
	{"char(4)", "'é'", `"é   "`},
	{"varchar(10)", "''", `""`},
	{"varchar(8000)", "REPLICATE('x', 8000)", `"` + strings.Repeat("x", 8000) + `"`},
	{"varchar(10) COLLATE Greek_CI_AS", harness.Text(foreign("αβγ")), `"` + foreign("αβγ") + `"`},
	{"varchar(max) COLLATE Japanese_CI_AS", harness.Text(foreign("日本語")), `"` + foreign("日本語") + `"`},
	{"text", "'café €'", `"café €"`},
	{"nchar(3)", "N'ñ'", `"ñ  "`},
	{"nvarchar(30)", "N'\"q\" \\ <&> \t\n\x01 😀'", `"\"q\" \\ <&> \t\n\u0001 😀"`},
	{"nvarchar(max)", "REPLICATE(CAST(N'è' AS nvarchar(max)), 9000)", `"` + strings.Repeat("è", 9000) + `"`},
	{"ntext", "N'Ж'", `"Ж"`},
	{"xml", `N'<a b="1">è</a>'`, `"<a b=\"1\">è</a>"`},
	{"binary(3)", "0x01", `"AQAA"`},
	{"varbinary(10)", "0x", `""`},
	{"nvarchar(max)", "REPLICATE(N'è', 4000)", `"` + strings.Repeat("è", 4000) + `"`},
	{"nvarchar(max)", "REPLICATE(CAST(N'è' AS nvarchar(max)), 4001)", `"` + strings.Repeat("è", 4001) + `"`},
	{"varchar(max)", "REPLICATE('x', 4001)", `"` + strings.Repeat("x", 4001) + `"`},
	{"nvarchar(max)", "N''", `""`},
	{"nvarchar(max)", "N'a 😀 '", `"a 😀 "`},
	{"varbinary(max)", "0xFFFE", `"//4="`},
	{"image", "0x00", `"AA=="`},
	{"uniqueidentifier", "'00112233-4455-6677-8899-AABBCCDDEEFF'", `"00112233-4455-6677-8899-aabbccddeeff"`},
	{"hierarchyid", "'/1/3/'", `"/1/3/"`},
	{"geography", "geography::STGeomFromText('POINT (9.19 45.46)', 4326)", `"SRID=4326;POINT (9.19 45.46)"`},
	{"geometry", "geometry::STGeomFromText('LINESTRING (0 0, 1 1)', 0)", `"SRID=0;LINESTRING (0 0, 1 1)"`},
	{"sql_variant", "CAST(7 AS int)", `7`},
	{"sql_variant", "CAST(1.1 AS decimal(5,2))", `"1.10"`},
	{"sql_variant", "CAST(0.1 AS real)", `0.1`},
	{"sql_variant", "CAST(0x312E3130 AS varbinary(4))", `"MS4xMA=="`},
	{"sql_variant", "CAST('00112233-4455-6677-8899-AABBCCDDEEFF' AS uniqueidentifier)", `"00112233-4455-6677-8899-aabbccddeeff"`},
	{"sql_variant", "CAST('09:15:00.12' AS time(2))", `"09:15:00.12"`},
	{"sql_variant", "CAST('2027-01-02' AS date)", `"2027-01-02"`},
	{"sql_variant", "N'è'", `"è"`},
	{"dbo.price", "2.5", `"2.500"`},
}

// everyType creates dbo.t with a row of all typeCases and a row of NULLs, and returns their JSON without the rowversion.
func everyType(s *harness.Server, path harness.Path) (values, nulls harness.Row) {
	values, nulls = harness.Row{"id": "1"}, harness.Row{"id": "2"}
	columns, names, literals := "id int PRIMARY KEY, version rowversion", "id", "1"
	for i, each := range typeCases {
		name := fmt.Sprintf("%d %s", i, each[0])
		columns, names, literals = columns+", "+harness.Quote(name)+" "+each[0], names+", "+harness.Quote(name), literals+", "+each[1]
		values[name], nulls[name] = each[2], "null"
	}
	s.Exec("CREATE TYPE dbo.price FROM decimal(9,3)")
	s.Table(path, "t", columns)
	s.Commit("INSERT t (%s) VALUES (%s); INSERT t (id) VALUES (2)", names, literals)
	return values, nulls
}

func TestEveryType(t *testing.T) {
	harness.OnBothPaths(t, func(t *testing.T, path harness.Path) {
		s := serverWith(t, path)
		values, nulls := everyType(s, path)
		// The driver's own conversions must not reach the messages.
		messages := s.Pipeline(settings{"connection_string": s.ReaderURL() + "&guid+conversion=true&timezone=Asia/Tokyo"}).Drain()
		require.Len(t, messages, 2)
		for i, want := range []harness.Row{values, nulls} {
			got := harness.ParseRow(messages[i].After)
			assert.Regexp(t, `^"[A-Za-z0-9+/]{11}="$`, got["version"])
			delete(got, "version")
			assert.Equal(t, want, got)
		}
	})
}

func TestChangedColumnsBeyondTheFirstMaskByte(t *testing.T) {
	harness.OnBothPaths(t, func(t *testing.T, path harness.Path) {
		s := serverWith(t, path)
		columns := "id int PRIMARY KEY"
		for i := 2; i <= 18; i++ {
			columns += fmt.Sprintf(", c%d int", i)
		}
		s.Table(path, "t", columns)
		s.Commit("INSERT t (id) VALUES (1); UPDATE t SET c2 = 1, c9 = 1, c18 = 1")
		assert.Equal(t, []string{"c2", "c9", "c18"}, s.Pipeline(nil).Drain()[1].Changed)
	})
}

func TestUnchangedMaxValueIsFilledIntoTheOldRow(t *testing.T) {
	harness.OnBothPaths(t, func(t *testing.T, path harness.Path) {
		s := serverWith(t, path)
		s.Table(path, "t", idAndValue+", body nvarchar(max)")
		s.Commit("INSERT t VALUES (1, 'a', N'long'), (2, 'a', NULL)")
		s.Commit("UPDATE t SET v = 'b' WHERE id = 1")
		s.Commit("UPDATE t SET body = N'new' WHERE id = 2")

		messages := s.Pipeline(settings{"mode": "all_with_old"}).Drain()
		require.Len(t, messages, 4)
		assert.JSONEq(t, `{"id":1,"v":"a","body":"long"}`, string(messages[2].Before))
		assert.JSONEq(t, `{"id":2,"v":"a","body":null}`, string(messages[3].Before))
	})
}

func TestUnrecordedOldValuesAreAbsent(t *testing.T) {
	harness.OnBothPaths(t, func(t *testing.T, path harness.Path) {
		s := harness.Start(t, standin.Options{NullBitsInDeletes: true})
		s.Table(path, "t", idAndValue+", note text NOT NULL, flag bit NOT NULL")
		s.Commit("INSERT t VALUES (1, NULL, 'hello', 1)")
		s.Commit("UPDATE t SET v = 'b'")
		s.Commit("DELETE t")

		messages := s.Pipeline(settings{"mode": "all_with_old"}).Drain()
		require.Len(t, messages, 3)
		assert.JSONEq(t, `{"id":1,"v":null,"flag":true}`, string(messages[1].Before))
		assert.JSONEq(t, `{"id":1,"v":"b","note":"hello","flag":true}`, string(messages[1].After))
		assert.JSONEq(t, `{"id":1,"v":"b"}`, string(messages[2].Before))
	})
}

func TestComputedColumnIsAbsentAndSaidOnce(t *testing.T) {
	harness.OnBothPaths(t, func(t *testing.T, path harness.Path) {
		s := serverWith(t, path)
		s.Table(path, "t", "id int PRIMARY KEY, twice AS id * 2, v varchar(20)")
		s.Commit("INSERT t (id, v) VALUES (1, 'a'); UPDATE t SET v = 'b'")
		if s.HasStandIn("hooks") {
			s.OnceAtRow("dbo_t", 0, func() standin.Fault { return standin.Fault{Disconnect: true} })
		}

		run := s.Pipeline(nil).Start(nil)
		messages := run.Await(2)
		assert.JSONEq(t, `{"id":1,"v":"a"}`, string(messages[0].After))
		assert.Equal(t, []string{"v"}, messages[1].Changed)
		assert.Equal(t, 1, strings.Count(run.Log(), "does not record computed columns, so messages lack twice"))
	})
}

func TestKeyThatChangesOnlyInCaseIsADeleteAndAnInsert(t *testing.T) {
	harness.OnBothPaths(t, func(t *testing.T, path harness.Path) {
		s := serverWith(t, path)
		s.Table(path, "t", "id varchar(5) PRIMARY KEY, v int")
		s.Commit("INSERT t VALUES ('a', 1)")
		s.Commit("UPDATE t SET id = 'A'")
		assert.Equal(t, []string{`insert "a"`, `delete "a"`, `insert "A"`}, harness.Briefs(s.Pipeline(nil).Drain()))
	})
}

func TestTableWithoutAKey(t *testing.T) {
	harness.OnBothPaths(t, func(t *testing.T, path harness.Path) {
		s := serverWith(t, path, "a_keyed")
		s.Table(path, "log", "id int, v varchar(20)")
		s.Commit("INSERT log VALUES (1, 'a'); UPDATE log SET id = 2; DELETE log")
		assert.Equal(t, []string{"insert", "update", "delete"}, harness.Briefs(s.Pipeline(nil).Drain()))
	})
}

func TestOversizedValueStopsTheInput(t *testing.T) {
	harness.OnBothPaths(t, func(t *testing.T, path harness.Path) {
		s := serverWith(t, path)
		s.Table(path, "t", "id int PRIMARY KEY, body varchar(max)")
		s.Commit("INSERT t VALUES (1, REPLICATE(CAST('x' AS varchar(max)), 50000))")
		pipeline := s.Pipeline(nil)

		assert.Contains(t, pipeline.With(settings{"max_value_bytes": 49999}).Start(nil).Stopped(),
			"dbo.t: a value of the column body at LSN "+s.MaxLSN()+" is larger than max_value_bytes")
		assert.Contains(t, pipeline.With(settings{"max_value_bytes": "1KiB"}).Start(nil).Stopped(), "larger than max_value_bytes")
		messages := pipeline.With(settings{"max_value_bytes": 50000}).Drain()
		assert.Len(t, harness.ParseRow(messages[0].After)["body"], 50002)
	})
}

func TestHugeRowsAreAllPagedThrough(t *testing.T) {
	harness.OnBothPaths(t, func(t *testing.T, path harness.Path) {
		s := serverWith(t, path)
		s.Table(path, "t", idAndValue+", body varbinary(max)")
		body := make([]byte, 4<<20)
		require.NoError(t, s.BulkInsert(s.Database, "dbo.t", 4, 4, func(i int) []any { return []any{i, "a", body} }))
		s.Commit("UPDATE t SET v = 'b' WHERE id < 2")
		assert.Equal(t, append(inserts(0, 3), "update 0", "update 1"), harness.Briefs(s.Pipeline(nil).Drain()))
	})
}
