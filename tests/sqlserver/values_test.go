package sqlserver

import (
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/benthosmssqlcdc/benthos-mssql-cdc/tests/harness"
)

func TestMaskHasTheFirstColumnInTheLowestBitOfItsLastByte(t *testing.T) {
	columns := "id int PRIMARY KEY"
	for i := 2; i <= 18; i++ {
		columns += fmt.Sprintf(", c%d int", i)
	}
	db := withTable(t, columns)
	db.Commit("INSERT t (id) VALUES (1); UPDATE t SET c2 = 1, c9 = 1, c18 = 1")
	db.reader.expect("SELECT __$update_mask FROM cdc.dbo_t_CT WHERE __$operation = 4", "0x020102")
}

// The input fills a NULL in an old row from the new row, unless the mask says that it changed.
func TestLargeValueIsMissingOnlyFromAnOldRowInWhichItIsUnchanged(t *testing.T) {
	t.Parallel()
	for kind, each := range map[string]struct{ asText, first, second string }{
		"varchar(max)":   {"big", "a", "b"},
		"nvarchar(max)":  {"big", "a", "b"},
		"varbinary(max)": {"CAST(big AS varchar(9))", "a", "b"},
		"xml":            {"big", "<a>1</a>", "<a>2</a>"},
		"geometry":       {"big.AsTextZM()", "POINT (1 1)", "POINT (2 2)"},
		"geography":      {"big.AsTextZM()", "POINT (1 1)", "POINT (2 2)"},
	} {
		t.Run(kind, func(t *testing.T) {
			value := func(text string) string {
				if strings.HasPrefix(kind, "geo") {
					return fmt.Sprintf("%s::STGeomFromText('%s', 4326)", kind, text)
				}
				return fmt.Sprintf("CAST('%s' AS %s)", text, kind)
			}
			db := withTable(t, idAndValue+", big "+kind)
			db.Commit("INSERT t VALUES (1, 'a', " + value(each.first) + ")")
			db.Commit("UPDATE t SET v = 'b'")
			db.Commit("UPDATE t SET big = " + value(each.second))
			db.Commit("DELETE t")

			rows := db.reader.rows("SELECT __$update_mask, " + each.asText + " FROM cdc.dbo_t_CT" + byCommand)
			require.Len(t, rows, 6)
			assert.Contains(t, []string{"0x02|NULL", "0x02|" + each.first}, rows[1])
			assert.Equal(t, []string{"0x02|" + each.first, "0x04|" + each.first, "0x04|" + each.second, "0x07|" + each.second}, rows[2:])
		})
	}
}

func TestTextAndImageAreInNewRowsOnly(t *testing.T) {
	db := withTable(t, idAndValue+", a text, b ntext, c image")
	db.Commit("INSERT t VALUES (1, 'a', 'x', N'y', 0x01)")
	db.Commit("UPDATE t SET v = 'b'")
	db.Commit("DELETE t")
	db.reader.expect("SELECT __$operation, CAST(a AS nvarchar(max)), b, c FROM cdc.dbo_t_CT"+byCommand,
		"2|x|y|0x01", "3|NULL|NULL|NULL", "4|x|y|0x01", "1|NULL|NULL|NULL")
}

func TestComputedColumnIsCapturedAsNull(t *testing.T) {
	db := withTable(t, "id int PRIMARY KEY, twice AS id * 2")
	db.Commit("INSERT t (id) VALUES (1)")
	db.reader.expect("SELECT id, twice FROM cdc.dbo_t_CT", "1|NULL")
}

func TestVariantKeepsItsBaseTypeAndScale(t *testing.T) {
	db := withTable(t, "id int PRIMARY KEY, v sql_variant")
	db.Commit("INSERT t VALUES (1, CAST(1.5 AS decimal(5,2))); INSERT t VALUES (2, CAST('09:15:00' AS time(4)))")
	db.reader.expect("SELECT CAST(SQL_VARIANT_PROPERTY(v, 'BaseType') AS nvarchar(128)), CAST(SQL_VARIANT_PROPERTY(v, 'Scale') AS int) "+
		"FROM cdc.dbo_t_CT ORDER BY id", "decimal|2", "time|4")
}

func TestMethodsOfCLRTypesWorkOnTheFunctionsColumnsAndGiveNullForNull(t *testing.T) {
	db := withTable(t, "id int PRIMARY KEY, h hierarchyid, g geography")
	db.Commit("INSERT t VALUES (1, '/1/3/', geography::STGeomFromText('POINT (9 45)', 4326)); INSERT t (id) VALUES (2)")
	db.reader.expect("SELECT c.[h].ToString(), c.[g].STSrid, c.[g].AsTextZM() FROM "+allChanges(minLSN, maxLSN)+" AS c ORDER BY id",
		"/1/3/|4326|POINT (9 45)", "NULL|NULL|NULL")
}

// types describes a result's columns as the driver does.
func (s session) types(text string) (described []string) {
	s.t.Helper()
	rows, err := s.conn.QueryContext(s.t.Context(), text)
	require.NoError(s.t, err, text)
	defer rows.Close()
	columns, err := rows.ColumnTypes()
	require.NoError(s.t, err)
	require.NoError(s.t, rows.Err())
	for _, column := range columns {
		name := column.DatabaseTypeName()
		if precision, scale, ok := column.DecimalSize(); ok && name == "DECIMAL" {
			name += fmt.Sprintf("(%d,%d)", precision, scale)
		} else if length, ok := column.Length(); ok {
			name += fmt.Sprintf("(%d)", length)
		}
		described = append(described, name)
	}
	return described
}

func TestEveryReadPathDescribesTheSourcesTypes(t *testing.T) {
	db := empty(t)
	db.Exec("CREATE TYPE dbo.price FROM decimal(9,3)")
	db.Table(harness.ChangeTable, "t", "id int PRIMARY KEY, p dbo.price, n nvarchar(7), c char(2), version rowversion")
	db.Capture()
	for _, rows := range []string{"dbo.t", "cdc.dbo_t_CT", allChanges(minLSN, maxLSN), netChanges(minLSN, maxLSN, "all")} {
		assert.Equal(t, []string{"INT", "DECIMAL(9,3)", "NVARCHAR(7)", "CHAR(2)", "BINARY(8)"}, db.reader.types("SELECT TOP (0) id, p, n, c, version FROM "+rows), rows)
	}
}

func TestUnicodeTextCastToBinaryIsUTF16LittleEndian(t *testing.T) {
	empty(t).reader.expect("SELECT CAST(CAST(N'aè😀 ' AS nvarchar(max)) AS varbinary(8000)), CAST(CAST(N'' AS nvarchar(max)) AS varbinary(8000))",
		"0x6100E8003DD800DE2000|0x")
}

// The input selects long values in this way, also in a query that has to sort.
func TestLongValueCastToImageKeepsEveryByte(t *testing.T) {
	db := empty(t)
	db.Exec("CREATE TABLE t (id int, v nvarchar(max)); INSERT t VALUES (2, NULL), (1, REPLICATE(CAST(N'è' AS nvarchar(max)), 5000))")
	db.admin.expect("SET TEXTSIZE 20000; SELECT TOP (2) CAST(CAST(v AS varbinary(max)) AS image) FROM t ORDER BY id",
		"0x"+strings.Repeat("E800", 5000), "NULL")
}

func TestDatalengthCountsBytesAndTrailingSpaces(t *testing.T) {
	empty(t).reader.expect("SELECT DATALENGTH(CAST(N'è ' AS nvarchar(max))), DATALENGTH(CAST('è ' AS varchar(max)))", "4|2")
}

func TestCastToNvarcharDecodesTheColumnsCodePage(t *testing.T) {
	t.Parallel()
	for collation, text := range map[string]string{"Greek_CI_AS": "αβγ", "Japanese_CI_AS": "日本語", "Latin1_General_100_CI_AS_SC_UTF8": "è😀"} {
		t.Run(collation, func(t *testing.T) {
			db := empty(t)
			if strings.HasSuffix(collation, "UTF8") {
				db.needVersion(2019)
			}
			db.Exec("CREATE TABLE t (v varchar(6) COLLATE %s); INSERT t VALUES (N'%s')", collation, text)
			db.admin.expect("SELECT CAST(v AS nvarchar(6)) FROM t", text)
		})
	}
}

func TestTextsizeCutsLargeValuesInBytes(t *testing.T) {
	rows := empty(t).reader.rows("SET TEXTSIZE 6; SELECT CAST(@p1 AS nvarchar(max)), CAST(0x0102030405060708 AS varbinary(max)), CAST(@p1 AS nvarchar(8))", "abcdefgh")
	assert.Equal(t, []string{"abc|0x010203040506|abcdefgh"}, rows)
}
