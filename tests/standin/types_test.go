package standin_test

import (
	"database/sql"
	"fmt"
	"strings"
	"testing"
	"time"

	mssql "github.com/microsoft/go-mssqldb"
	"github.com/stretchr/testify/require"

	"github.com/benthosmssqlcdc/benthos-mssql-cdc/tests/standin"
)

func TestEveryTypeCrossesTheWire(t *testing.T) {
	c := start(t, standin.Options{})
	c.exec(`CREATE TYPE dbo.code FROM varchar(3)`)
	nines := strings.Repeat("9", 38)
	for i, test := range []struct{ typ, literal, want string }{
		{"bit", "1", "true"},
		{"tinyint", "255", "255"},
		{"smallint", "-32768", "-32768"},
		{"int", "-2147483648", "-2147483648"},
		{"bigint", "-9223372036854775808", "-9223372036854775808"},
		{"decimal(38,0)", "-" + nines, "-" + nines},
		{"numeric(38,38)", "0." + nines, "0." + nines},
		{"decimal(10,2)", "1.105", "1.11"},
		{"money", "-922337203685477.5808", "-922337203685477.5808"},
		{"smallmoney", "$214748.3647", "214748.3647"},
		{"real", "0.1", "0.10000000149011612"},
		{"float", "-1.7976931348623157e308", "-1.7976931348623157e+308"},
		{"date", "'0001-01-01'", "0001-01-01T00:00:00Z"},
		{"time", "'23:59:59.9999999'", "0001-01-01T23:59:59.9999999Z"},
		{"time(2)", "'09:15:00.126'", "0001-01-01T09:15:00.13Z"},
		{"smalldatetime", "'2079-06-06 23:58:30'", "2079-06-06T23:59:00Z"},
		{"datetime", "'1753-01-01T00:00:00.002'", "1753-01-01T00:00:00.003Z"},
		{"datetime", "'9999-12-31 23:59:59.997'", "9999-12-31T23:59:59.997Z"},
		{"datetime2", "'9999-12-31 23:59:59.9999999'", "9999-12-31T23:59:59.9999999Z"},
		{"datetime2(0)", "'20270102'", "2027-01-02T00:00:00Z"},
		{"datetimeoffset(3)", "'2027-01-02 01:15:00.123 +14:00'", "2027-01-02T01:15:00.123+14:00"},
		{"char(4)", "'è€'", "è€  "},
		{"varchar(9)", "N'Ω'", "?"},
		{"varchar(9) COLLATE Greek_CI_AS", "N'Ωμέγα'", "Ωμέγα"},
		{"varchar(9) COLLATE Cyrillic_General_CI_AS", "N'Жук'", "Жук"},
		{"varchar(9) COLLATE Japanese_CI_AS", "N'日本語'", "日本語"},
		{"nchar(3)", "N'😀'", "😀 "},
		{"nvarchar(4000)", "''", ""},
		{"varchar(max)", "''", ""},
		{"nvarchar(max)", "REPLICATE(CAST(N'é' AS nvarchar(max)), 70000)", strings.Repeat("é", 70000)},
		{"text", "'è'", "è"},
		{"ntext", "N'Ω'", "Ω"},
		{"xml", `'<a b="1">x</a>'`, `<a b="1">x</a>`},
		{"binary(3)", "0x01", "0x010000"},
		{"varbinary(max)", "0x00FF", "0x00FF"},
		{"image", "0xAB", "0xAB"},
		{"uniqueidentifier", "'01020304-0506-0708-090a-0b0c0d0e0f10'", "0x0403020106050807090A0B0C0D0E0F10"},
		{"sql_variant", "N'é'", "é"},
		{"sql_variant", "CAST('2027-01-02 09:15' AS datetime2(3))", "2027-01-02T09:15:00Z"},
		{"dbo.code", "'abc'", "abc"},
	} {
		t.Run(test.typ, func(t *testing.T) {
			c, name := c.in(t), fmt.Sprint("t", i)
			c.exec(fmt.Sprintf(`CREATE TABLE %s (id int, required %s NOT NULL, optional %[2]s); INSERT %[1]s VALUES (1, %[3]s, %[3]s), (2, %[3]s, NULL)`,
				name, test.typ, test.literal))
			c.expect(`SELECT required, optional FROM `+name+` ORDER BY id`, test.want+"|"+test.want, test.want+"|NULL")
		})
	}
}

func TestUserDefinedTypesHaveNamesAndMethods(t *testing.T) {
	c := start(t, standin.Options{})
	c.exec(`CREATE TABLE t (h hierarchyid, g geography, m geometry);
		INSERT t VALUES ('/1/3.2/', geography::Point(45.46, 9.19, 4326), geometry::STGeomFromText('LINESTRING(0 0 5,1 1 6)', 0))`)
	c.expect(`SELECT [h].ToString(), [g].STSrid, t.g.ToString(), m.AsTextZM(), m.STAsText() FROM t`,
		"/1/3.2/|4326|POINT (9.19 45.46)|LINESTRING (0 0 5, 1 1 6)|LINESTRING (0 0, 1 1)")

	rows, err := c.conn.QueryContext(t.Context(), `SELECT * FROM t`)
	require.NoError(t, err)
	defer rows.Close()
	types, err := rows.ColumnTypes()
	require.NoError(t, err)
	for i, want := range []string{"HIERARCHYID", "GEOGRAPHY", "GEOMETRY"} {
		require.Equal(t, want, types[i].DatabaseTypeName())
	}
	require.True(t, rows.Next())
	require.NoError(t, rows.Err())
}

func TestRowVersionRisesWithEachWrite(t *testing.T) {
	c := start(t, standin.Options{})
	c.expect(`CREATE TABLE t (id int, r rowversion); INSERT t (id) VALUES (1); SELECT r FROM t; UPDATE t SET id = 2; SELECT r FROM t`,
		"0x00000000000007D1", "0x00000000000007D2")
}

func TestParametersKeepTheirValues(t *testing.T) {
	c := start(t, standin.Options{})
	at, long := time.Date(2027, 1, 2, 9, 15, 0, 3e6, time.FixedZone("", 3600)), strings.Repeat("é", 9000)
	require.Equal(t,
		[]string{"-7|true|0.1|" + long + "|0x01|NULL|2027-01-02T09:15:00.003+01:00|2027-01-02T09:15:00.003Z|abc"},
		c.query(`SELECT @p1, @p2, @p3, @p4, @p5, @p6, @p7, @p8, @p9`, -7, true, 0.1, long, []byte{1}, nil, at, mssql.DateTime1(at), mssql.VarChar("abc")))

	var doubled int64
	c.exec(`SET @out = 2 * @in`, sql.Named("in", 21), sql.Named("out", sql.Out{Dest: &doubled}))
	require.EqualValues(t, 42, doubled)
}

func TestKeysSortAsOnTheServer(t *testing.T) {
	c := start(t, standin.Options{})
	c.expect(`SELECT s FROM (VALUES (N'b'), (N'Z'), (N'é'), (N'A'), (N'_')) v(s) ORDER BY s`, "_", "A", "b", "é", "Z")
	c.expect(`SELECT LEFT(g, 2) FROM (VALUES (CAST('01000000-0000-0000-0000-000000000002' AS uniqueidentifier)),
		('02000000-0000-0000-0000-000000000001')) v(g) ORDER BY g`, "02", "01")
}
