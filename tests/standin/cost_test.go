package standin_test

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/benthosmssqlcdc/benthos-mssql-cdc/tests/standin"
)

func TestKeyRangesReadAndWaitOnlyWhereTheyMust(t *testing.T) {
	for _, key := range []string{`ALTER TABLE t ADD CONSTRAINT ab PRIMARY KEY (a, b DESC)`, `CREATE UNIQUE INDEX ab ON t (a DESC, b)`} {
		reader := start(t, standin.Options{})
		reader.exec(`CREATE TABLE t (a int NOT NULL, b varchar(9) COLLATE Greek_CI_AS NOT NULL, v int); ` + key)
		require.NoError(t, reader.server.BulkInsert("shop", "t", 3000, 3000, func(i int) []any { return []any{i % 3, fmt.Sprintf("Ω%03d", i/3), 0} }))
		reader.another().exec(`BEGIN TRAN; UPDATE t SET v = 1 WHERE a <> 1 OR b = N'Ω500'`)

		const rows = `SET LOCK_TIMEOUT 1; SELECT CAST(c.b AS nvarchar(9)) FROM t AS c WHERE c.a = CAST(@p1 AS int)
			AND c.b >= CAST(@p2 COLLATE Greek_CI_AS AS varchar(9)) AND c.b < CAST(@p3 COLLATE Greek_CI_AS AS varchar(9)) ORDER BY c.b `
		require.EqualValues(t, 400, reader.examined(rows, "1", "ω100", "ω500"))
		for direction, want := range map[string]string{"ASC": "Ω110", "DESC": "Ω889"} {
			text := rows + direction + ` OFFSET @p4 ROWS FETCH NEXT 1 ROWS ONLY`
			require.Equal(t, []string{want}, reader.query(text, "1", "ω100", "ω900", 10))
			require.EqualValues(t, 11, reader.examined(text, "1", "ω100", "ω900", 10))
			_, err := reader.try(text, "1", "ω100", "ω900", 450)
			requireError(t, 1222, err)
		}
	}
}

func TestFunctionsAreJoinedOnTheKeyInLinearTime(t *testing.T) {
	const keys = 2000
	c := startCapturing(t, "id int, v varchar(20), PRIMARY KEY (v, id)")
	c.fill(keys, 10)
	c.commit(`DELETE t WHERE id = 7; UPDATE t SET v = 'V' WHERE id = 9`)
	for text, want := range map[string]string{
		`SELECT c.id FROM ` + allChanges + ` c LEFT JOIN ` + netChanges + ` n ON n.id = c.id AND n.v = c.v
			WHERE c.__$operation = 1 AND n.__$operation IS NULL`: "7",
		`SELECT c.id FROM ` + netChanges + ` c WHERE EXISTS (SELECT 1 FROM ` + allChanges + ` n
			WHERE n.id = c.id AND n.v = c.v AND CAST(n.v AS varbinary(20)) <> CAST(c.v AS varbinary(20)))`: "9",
	} {
		c.expect(text, want)
		require.Less(t, c.examined(text), int64(5*keys))
	}
}

func TestNetChangesJoinEqualKeys(t *testing.T) {
	for typ, keys := range map[string][3]string{ // the first two are equal
		"nvarchar(9)": {`N'é'`, `N'É '`, `N'e'`},
		"varchar(9) COLLATE Latin1_General_CS_AI": {`'é'`, `'e'`, `'E'`},
		"varbinary(9)":   {`0x01`, `0x0100`, `0x0001`},
		"datetimeoffset": {`'2027-01-01 01:00 +01:00'`, `'2027-01-01 00:00 +00:00'`, `'2027-01-01 01:00 +00:00'`},
		"sql_variant":    {`1`, `1.0`, `'1'`},
	} {
		t.Run(typ, func(t *testing.T) {
			c := startCapturing(t, "k "+typ+" PRIMARY KEY, n int")
			c.commit(fmt.Sprintf(`INSERT t VALUES (%s, 1); DELETE t; INSERT t VALUES (%s, 2); INSERT t VALUES (%s, 3)`, keys[0], keys[1], keys[2]))
			c.expect(`SELECT c.n, n.n FROM `+allChanges+` c JOIN `+netChanges+` n ON n.k = c.k ORDER BY c.n`, "1|2", "1|2", "2|2", "3|3")
		})
	}
}

func TestNewestCommitIsSought(t *testing.T) {
	c := startCapturing(t, narrow)
	c.fill(1000, 1)
	require.EqualValues(t, 1, c.examined(`DECLARE @seen varbinary(10) = sys.fn_cdc_get_max_lsn();
		SELECT m.start_lsn, CASE WHEN EXISTS (SELECT 1 FROM cdc.lsn_time_mapping AS p
			WHERE p.start_lsn > @seen AND p.start_lsn <= m.start_lsn AND p.tran_id = 0x00) THEN 1 ELSE 0 END
		FROM (SELECT TOP (1) start_lsn FROM cdc.lsn_time_mapping ORDER BY start_lsn DESC) AS m`))
}
