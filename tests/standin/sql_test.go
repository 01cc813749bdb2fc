package standin_test

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/benthosmssqlcdc/benthos-mssql-cdc/tests/standin"
)

func startWithPeople(t *testing.T) client {
	c := start(t, standin.Options{})
	c.exec(`CREATE TABLE people (id int IDENTITY PRIMARY KEY, name varchar(5) NOT NULL UNIQUE, team int DEFAULT 7, twice AS id * 2);
		INSERT INTO people (name, team) VALUES ('ada', 1), ('Bob', 1), ('cy', NULL), ('di', DEFAULT)`)
	return c
}

func TestQueries(t *testing.T) {
	c := startWithPeople(t)
	for text, want := range map[string][]string{
		`SELECT * FROM people WHERE name = 'BOB '`:                                                                                                                   {"2|Bob|1|4"},
		`SELECT id FROM people`:                                                                                                                                      {"4", "3", "2", "1"},
		`DECLARE @n int = 2; SELECT TOP (@n) id AS x FROM dbo.People ORDER BY x DESC`:                                                                                {"4", "3"},
		`SELECT TOP 1 id FROM people WITH (NOLOCK) ORDER BY team DESC, -id OPTION (MAXDOP 1)`:                                                                        {"4"},
		`SELECT id FROM people ORDER BY id OFFSET 1 ROWS FETCH NEXT 2 ROWS ONLY`:                                                                                     {"2", "3"},
		`SELECT id FROM people WHERE team != 1 OR team IS NULL ORDER BY 1`:                                                                                           {"3", "4"},
		`SELECT id FROM people WHERE id BETWEEN 2 AND 4 AND name NOT LIKE '[a-c]%'`:                                                                                  {"4"},
		`SELECT id FROM people WHERE id NOT IN (SELECT team FROM people)`:                                                                                            nil,
		`SELECT id FROM people p WHERE NOT EXISTS (SELECT * FROM people q WHERE q.id > p.id)`:                                                                        {"4"},
		`SELECT p.id, q.id FROM people p LEFT JOIN people q ON q.id = p.team WHERE p.id > 1 ORDER BY p.id`:                                                           {"2|1", "3|NULL", "4|NULL"},
		`SELECT p.name, v.n FROM people AS p INNER JOIN (VALUES (3, N'x')) AS v(i, n) ON v.i = p.id`:                                                                 {"cy|x"},
		`SELECT n FROM people p CROSS APPLY (SELECT p.id + 1 AS n) a WHERE id = 1`:                                                                                   {"2"},
		`SELECT team, COUNT(*), SUM(id), MAX(name) FROM people GROUP BY team HAVING COUNT(*) > 1`:                                                                    {"1|2|3|Bob"},
		`SELECT id % 2, COUNT(DISTINCT team) FROM people GROUP BY id % 2 ORDER BY 1`:                                                                                 {"0|2", "1|1"},
		`SELECT COUNT(*), MIN(id) FROM people WHERE id > 9`:                                                                                                          {"0|NULL"},
		`SELECT MAX(b), (SELECT MAX(id) FROM people) FROM (VALUES (0x01), (0x0201)) v(b)`:                                                                            {"0x0201|4"},
		`SELECT DISTINCT team FROM people ORDER BY team`:                                                                                                             {"NULL", "1", "7"},
		`SELECT 2 AS n UNION ALL SELECT 1.5 UNION ALL SELECT 3 ORDER BY n`:                                                                                           {"1.5", "2.0", "3.0"},
		`SELECT CASE WHEN 1 = 0 THEN 'a' ELSE 'b' END, CASE 2 WHEN 2 THEN 1 END, IIF(1 > 0, 1, 2)`:                                                                   {"b|1|1"},
		`SELECT ISNULL(NULL, 1), COALESCE(NULL, 'x'), NULLIF(1, 1), 7 / 2, 1.0 / 3, 6 & 3, ~1`:                                                                       {"1|x|NULL|3|0.333333333333|2|-2"},
		`SELECT 'a' + N'é', CONCAT('a', NULL, 1), LEN(N'ab '), DATALENGTH(N'ab'), SUBSTRING(0x010203, 2, 5)`:                                                         {"aé|a1|2|4|0x0203"},
		`SELECT LEN(REPLICATE('ab', 9000)), CAST(258 AS binary(3)), CAST(0x0102 AS int), RIGHT('abc', 2)`:                                                            {"8000|0x000102|258|bc"},
		`SELECT CONVERT(varchar(30), DATEADD(month, 1, '2027-01-31'), 121), CONVERT(varchar(9), 0xAB, 1)`:                                                            {"2027-02-28 00:00:00.000|0xAB"},
		`SELECT DATEDIFF(minute, '2027-01-01 10:00:59', '2027-01-01 10:02:00')`:                                                                                      {"2"},
		`DECLARE @g nvarchar(9) = N'Ω'; SELECT CAST(@g AS varchar(9)), CAST(@g COLLATE Greek_CI_AS AS varchar(9))`:                                                   {"?|Ω"},
		`SELECT id FROM people WHERE name COLLATE Latin1_General_CS_AS IN ('bob', 'cy')`:                                                                             {"3"},
		`SELECT p.id FROM people p WHERE (p.name + '') COLLATE Latin1_General_BIN2 < 'a' AND CAST(name AS char(3)) COLLATE Greek_CS_AS = p.name COLLATE Greek_CS_AS`: {"2"},
		`BEGIN TRAN; SELECT SCOPE_IDENTITY(), @@TRANCOUNT; COMMIT WORK`:                                                                                              {"4|1"},
		`SELECT SQL_VARIANT_PROPERTY(1.50, 'BaseType'), SQL_VARIANT_PROPERTY(1.50, 'Scale')`:                                                                         {"numeric|2"},
		`SELECT DB_NAME(), USER_NAME(), SUSER_SNAME(), CURRENT_TIMEZONE_ID(), OBJECT_ID('nothing')`:                                                                  {"shop|dbo|sa|UTC|NULL"},
		`SELECT name, is_nullable FROM sys.columns WHERE object_id = OBJECT_ID(N'[dbo].[people]') AND is_computed = 1`:                                               {"twice|true"},
		`SELECT is_cdc_enabled FROM sys.databases WHERE name = DB_NAME()`:                                                                                            {"false"},
		`DECLARE @i int = 0; WHILE @i < 9 BEGIN SET @i += 1; IF @i = 3 BREAK ELSE CONTINUE END; SELECT @i`:                                                           {"3"},
		`DECLARE @n int; SELECT @n = id FROM people WHERE team = 7; IF @@ROWCOUNT = 1 IF EXISTS (SELECT 1) SELECT @n`:                                                {"4"},
		`EXEC sp_executesql N'SET TEXTSIZE 2; SELECT @s', N'@s varchar(max)', 'abc'; SELECT CAST('abc' AS text)`:                                                     {"ab", "abc"},
	} {
		t.Run(text, func(t *testing.T) { c.in(t).expect(text, want...) })
	}
}

func TestRefusals(t *testing.T) {
	const unmodelled = 50000
	c := startWithPeople(t)
	for text, number := range map[string]int32{
		`DECLARE @n int = 1; SELECT TOP @n id FROM people`:   102,
		`SELECT 1 FROM people p JOIN people q`:               102,
		`SELECT id FROM people LIMIT 5`:                      102,
		`SELECT id FROM people ORDER BY id LIMIT 5`:          102,
		`SELECT 1 garbage and more`:                          102,
		`SELECT a b c FROM people`:                           102,
		`SELECT id FROM people WHERE id IN (1, 2`:            102,
		`SELECT id FROM people COLLATE Greek_CI_AS`:          102,
		`BEGIN BEGIN SELECT 1 END`:                           102,
		`INSERT people VALUES`:                               102,
		`GRANT SELECT ON people`:                             102,
		`CREATE TABLE t (a int NOT)`:                         102,
		`SELECT 'open`:                                       105,
		`SELECT @missing`:                                    137,
		`CREATE TABLE t (key int)`:                           156,
		`SELECT NOW()`:                                       195,
		`SELECT missing FROM people`:                         207,
		`SELECT * FROM missing`:                              208,
		`SELECT id FROM people p, people q`:                  209,
		`SELECT 1 + 'x'`:                                     245,
		`INSERT people (name) VALUES (NULL)`:                 515,
		`INSERT people (id, name) VALUES (9, 'x')`:           544,
		`SELECT * FROM (SELECT id FROM people ORDER BY 1) d`: 1033,
		`INSERT people (name) VALUES ('new'), ('ADA')`:       2627,
		`EXEC sys.sp_missing`:                                2812,
		`SELECT 2147483647 + 1`:                              8115,
		`SELECT name, COUNT(*) FROM people`:                  8120,
		`SELECT 1 / 0`:                                       8134,
		`UPDATE people SET name = 'too long' WHERE id = 1`:   8152,
		`SELECT COUNT(*) OVER () FROM people`:                unmodelled,
		`SELECT id FROM people FOR JSON PATH`:                unmodelled,
		`SELECT id FROM people WITH (READPAST)`:              unmodelled,
		`DELETE people OUTPUT deleted.id`:                    unmodelled,
		`CREATE TABLE t (a int CHECK (a > 0))`:               unmodelled,
		`SET ANSI_NULLS OFF`:                                 unmodelled,
		`CREATE VIEW v AS SELECT 1 AS n`:                     unmodelled,
	} {
		t.Run(text, func(t *testing.T) { c.in(t).expectError(number, text) })
	}
	c.expect(`SELECT COUNT(*) FROM people`, "4")
}

func TestOnlySomeErrorsEndTheBatch(t *testing.T) {
	c := startWithPeople(t)
	c.expectError(2627, `INSERT people (name) VALUES ('ada'); DELETE people WHERE id = 1`)
	c.expectError(208, `SELECT * FROM missing; DELETE people WHERE id = 2`)
	c.expectError(2627, `SET XACT_ABORT ON; BEGIN TRAN; DELETE people WHERE id = 3; INSERT people (name) VALUES ('di'); COMMIT`)
	c.expect(`SELECT id, @@TRANCOUNT FROM people ORDER BY id`, "2|0", "3|0", "4|0")
}

func TestAwkwardNames(t *testing.T) {
	c := start(t, standin.Options{})
	c.exec(`CREATE SCHEMA [più vendite]`)
	c.commit(`CREATE TABLE [più vendite].[a]]b.'c] ([x]]y] int PRIMARY KEY, "Città" int); EXEC sys.sp_cdc_enable_db;
		EXEC sys.sp_cdc_enable_table N'più vendite', N'a]b.''c', @role_name = NULL, @captured_column_list = N'[x]]y], Città';
		INSERT [PIÙ VENDITE].[a]]b.'c] VALUES (1, 2)`)
	c.expect(`SELECT [x]]y], città FROM cdc.[più vendite_a]]b.'c_CT]`, "1|2")
}

func TestAlterTableReshapesRows(t *testing.T) {
	c := startWithPeople(t)
	c.exec(`ALTER TABLE people ADD a int NOT NULL DEFAULT 1, b int DEFAULT 2; ALTER TABLE people DROP COLUMN twice;
		ALTER TABLE people ALTER COLUMN team decimal(3,1) NULL; CREATE INDEX by_team ON people (team);
		INSERT people (name) SELECT name + '2' FROM people WHERE id = 1`)
	c.expect(`SELECT * FROM people WHERE team = 7 ORDER BY id`, "4|di|7.0|1|NULL", "5|ada2|7.0|1|2")
	c.expectError(2601, `CREATE UNIQUE INDEX one_each ON people (team)`)
	c.expect(`TRUNCATE TABLE people; SELECT COUNT(*) FROM people; DROP TABLE people; DROP TABLE IF EXISTS people`, "0")
}

func TestReadersWaitOnlyForChangedRows(t *testing.T) {
	writer := startWithPeople(t)
	reader := writer.another()
	tx, err := writer.conn.BeginTx(t.Context(), nil)
	require.NoError(t, err)
	_, err = tx.Exec(`UPDATE people SET name = 'new' WHERE id = 2`)
	require.NoError(t, err)

	reader.expect(`SET LOCK_TIMEOUT 10; SELECT name FROM people WHERE id = 1`, "ada")
	reader.expectError(1222, `SELECT name FROM people`)
	reader.expectError(1222, `DELETE people WHERE id = 4`)
	require.NoError(t, tx.Rollback())
	reader.expect(`SELECT name FROM people WHERE id = 2`, "Bob")
}

func TestApplicationLockHasOneHolder(t *testing.T) {
	const take = `DECLARE @r int; EXEC @r = sp_getapplock @Resource = N'a', @LockMode = 'Exclusive', @LockOwner = 'Session', @LockTimeout = 0; SELECT @r`
	first := start(t, standin.Options{})
	second := first.another()
	first.expect(take, "0")
	second.expect(take, "-1")
	first.expect(`SELECT APPLOCK_MODE('public', N'a', 'Session'); EXEC sp_releaseapplock N'a', 'Session'`, "Exclusive")
	second.expect(take, "0")
}

func TestReadOnlyDatabaseRefusesWrites(t *testing.T) {
	c := startWithPeople(t)
	c.server.SetReadOnly("shop", true)
	c.expect(`SELECT DATABASEPROPERTYEX(DB_NAME(), 'Updateability')`, "READ_ONLY")
	c.expectError(3906, `DELETE people`)
}
