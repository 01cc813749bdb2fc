package sqlserver

import (
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestCatalogTellsEachColumnsStoredType(t *testing.T) {
	db := withTable(t, "a decimal(9,3), b nvarchar(7), c varchar(max), d datetime2(3), e hierarchyid, f sysname")
	db.reader.expect("SELECT TYPE_NAME(system_type_id), TYPE_NAME(user_type_id), max_length, [precision], scale FROM sys.columns"+ofTheTable+" ORDER BY column_id",
		"decimal|decimal|5|9|3", "nvarchar|nvarchar|14|0|0", "varchar|varchar|-1|0|0", "datetime2|datetime2|7|23|3", "NULL|hierarchyid|892|0|0", "nvarchar|sysname|256|0|0")
}

func TestAliasTypeHasNoNameForALoginWithoutRightsOnIt(t *testing.T) {
	db := empty(t)
	db.Exec("CREATE TYPE dbo.price FROM decimal(9,3)")
	db.with("p dbo.price")
	const names = "SELECT TYPE_NAME(c.system_type_id), TYPE_NAME(c.user_type_id), y.name FROM sys.columns AS c LEFT JOIN sys.types AS y ON y.user_type_id = c.user_type_id" + ofTheTable
	db.admin.expect(names, "decimal|price|price")
	db.reader.expect(names, "decimal|NULL|NULL")
}

func TestUTF8TextIsLabelledNvarcharButStoredAsUTF8(t *testing.T) {
	db := empty(t)
	db.needVersion(2019)
	db.with("short varchar(20) COLLATE Latin1_General_100_CI_AS_SC_UTF8, long varchar(max) COLLATE Latin1_General_100_BIN2_UTF8")
	db.Commit("INSERT t VALUES (N'è😀', N'è😀')")
	for _, rows := range []string{"dbo.t", "cdc.dbo_t_CT", allChanges(minLSN, maxLSN)} {
		for _, described := range db.reader.types("SELECT TOP (0) short, long FROM " + rows) {
			assert.Regexp(t, `^NVARCHAR\(`, described, rows)
		}
		db.reader.expect("SELECT short, long, DATALENGTH(long), CAST(long AS varbinary(8000)), CAST(CAST(long AS nvarchar(max)) AS varbinary(8000)) FROM "+rows,
			"è😀|è😀|6|0xC3A8F09F9880|0xE8003DD800DE")
	}
}

func TestJSONAndVectorAreLabelledAsTextAndCannotBeCastToBytes(t *testing.T) {
	db := empty(t)
	db.needVersion(2025)
	db.with("id int PRIMARY KEY, j json, v vector(2)")
	db.Commit(`INSERT t VALUES (1, N'{"a": "è"}', '[1, -0.5]')`)
	db.reader.expect("SELECT system_type_id, TYPE_NAME(user_type_id), max_length FROM sys.columns"+ofTheTable+" AND column_id > 1 ORDER BY column_id", "244|json|-1", "165|vector|16")
	for _, column := range []string{"j", "v"} {
		assert.Regexp(t, `^N?VARCHAR\(\d{10}\)$`, db.reader.types("SELECT TOP (0) " + column + " FROM cdc.dbo_t_CT")[0])
		db.reader.expectError(529, "SELECT CAST("+column+" AS varbinary(8000)) FROM cdc.dbo_t_CT")
	}
	const want = `{"a":"è"}|[1.0000000e+000,-5.0000000e-001]`
	db.reader.expect("SELECT j, v FROM cdc.dbo_t_CT", want)
	db.reader.expect("SELECT CAST(j AS nvarchar(max)), CAST(v AS nvarchar(max)) FROM cdc.dbo_t_CT", want)
}
