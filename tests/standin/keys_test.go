package standin_test

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/benthosmssqlcdc/benthos-mssql-cdc/tests/standin"
)

func TestKeysAreSoughtFromText(t *testing.T) {
	c := start(t, standin.Options{})
	for typ, values := range map[string][2]string{
		"bit":              {"0", "1"},
		"money":            {"-922337203685477.5808", "1.0001"},
		"decimal(9,2)":     {"-1.25", "1.25"},
		"real":             {"1e-01", "1.0000000149011612e+00"},
		"date":             {"0001-01-01", "2027-01-02T03:04:05.1234567"},
		"time":             {"03:04:05.1234567", "03:04:05.1234568"},
		"smalldatetime":    {"2027-01-02T03:04:00", "2027-01-02T03:05:00"},
		"datetime":         {"2027-01-02T03:04:05.003", "2027-01-02T03:04:05.007"},
		"datetime2(3)":     {"2027-01-02T03:04:05.1230000", "2027-01-02T03:04:05.1240000"},
		"datetimeoffset":   {"2027-01-02T03:04:05.1234567+02:00", "2027-01-02T03:04:05.1234567-02:00"},
		"uniqueidentifier": {"FFFFFFFF-0000-0000-0000-000000000001", "00000000-0000-0000-0000-000000000002"},
		"hierarchyid":      {"/1/2/", "/1/10/"},
	} {
		t.Run(typ, func(t *testing.T) {
			c := c.in(t)
			c.exec(fmt.Sprintf(`DROP TABLE IF EXISTS t; CREATE TABLE t (k %s, n int, PRIMARY KEY (k DESC))`, typ))
			c.exec(fmt.Sprintf(`INSERT t VALUES (CAST(@p1 AS %[1]s), 1), (CAST(@p2 AS %[1]s), 2)`, typ), values[0], values[1])
			text := fmt.Sprintf(`SELECT n FROM t WHERE k > CAST(@p1 AS %s)`, typ)
			require.Equal(t, []string{"2"}, c.query(text, values[0]))
			require.EqualValues(t, 1, c.examined(text, values[0]))
		})
	}
	c.expectError(241, `SELECT CAST(N'2027-01-02T03:04:05.1234567' AS datetime)`)
}

func TestKeysAsBytes(t *testing.T) {
	c := start(t, standin.Options{})
	c.expect(`SELECT CAST(N'Ω' AS varbinary(8000)), CAST(CAST(N'Ω' COLLATE Greek_CI_AS AS char(2)) AS varbinary(8000)), CAST(0x0100 AS varbinary(8000)),
		CAST(CAST('0001-01-02 01:00:01 +01:00' AS datetimeoffset(0)) AS varbinary(8000))`, "0xA903|0xD920|0x0100|0x000100000100003C00")
}

func TestCatalogShowsKeysToThoseWithAPermission(t *testing.T) {
	admin := start(t, standin.Options{})
	admin.exec(`CREATE TABLE t (a int NOT NULL, b varchar(9) COLLATE Greek_CI_AS NOT NULL, PRIMARY KEY NONCLUSTERED (a DESC, b ASC));
		INSERT t VALUES (1, 'x'), (2, 'y'); CREATE TABLE u (a int PRIMARY KEY)`)
	const partitions = `SELECT index_id, p.[rows] FROM sys.partitions AS p ORDER BY object_id, index_id`
	admin.expect(partitions, "0|2", "2|2", "1|0")
	reader := admin.newReader()
	reader.expect(partitions)
	admin.exec(`GRANT SELECT ON t TO reader; CREATE UNIQUE CLUSTERED INDEX by_b ON t (b DESC)`)
	reader.expect(partitions, "1|2", "2|2")
	reader.expect(`SET DEADLOCK_PRIORITY LOW; SELECT collation_name FROM sys.columns ORDER BY column_id`, "NULL", "Greek_CI_AS")
}
