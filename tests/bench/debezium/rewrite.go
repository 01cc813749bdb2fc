package debezium

import (
	"regexp"
)

// rule replaces T-SQL that the stand-in does not model. No rule changes the rows, columns or types that Debezium gets for a change or
// a snapshot, and only the client's CPU is counted. So the rules neither help nor hinder it.
type rule struct {
	pattern     *regexp.Regexp
	replacement string
}

func replace(pattern, replacement string) rule {
	return rule{regexp.MustCompile("(?is)" + pattern), replacement}
}

const userTables = `sys.tables AS t JOIN sys.schemas AS s ON s.schema_id = t.schema_id`

var rules = []rule{
	// Debezium only reads, so it can do without the transaction that the JDBC driver keeps open.
	replace(`set implicit_transactions on`, `set implicit_transactions off`),

	// The JDBC driver asks for the catalog through ODBC's procedures. These queries give the same answers, for the types in jdbcColumns.
	replace(`^\s*EXEC sp_tables\b.*`, `SELECT DB_NAME() AS TABLE_QUALIFIER, s.name AS TABLE_OWNER, t.name AS TABLE_NAME, 'TABLE' AS TABLE_TYPE, NULL AS REMARKS
		FROM `+userTables+` WHERE t.is_ms_shipped = 0 ORDER BY s.name, t.name`),
	replace(`^\s*EXEC sp_pkeys\b.*`, `SELECT DB_NAME() AS TABLE_QUALIFIER, s.name AS TABLE_OWNER, t.name AS TABLE_NAME,
		COL_NAME(t.object_id, k.column_id) AS COLUMN_NAME, k.key_ordinal AS KEY_SEQ, i.name AS PK_NAME
		FROM `+userTables+` JOIN sys.indexes AS i ON i.object_id = t.object_id AND i.is_primary_key = 1
		JOIN sys.index_columns AS k ON k.object_id = t.object_id AND k.index_id = i.index_id WHERE t.name = @P0 AND s.name = @P1 ORDER BY k.key_ordinal`),
	replace(`^DECLARE @mssqljdbc_temp_sp_columns_result\b.*`, jdbcColumns),

	// The window function picks the newer of two instances that share a table and a start. No table here has two.
	replace(`^WITH ordered_change_tables AS \(.*? ct\.\* (FROM .*)\) (SELECT OBJECT_SCHEMA_NAME.*) FROM ordered_change_tables WHERE ct_sequence = 1`, `$2 $1`),

	// These two give the same rows by a seek, which a real server finds by itself.
	replace(`WHERE (\(\(\[cdc_data\]\.\[__\$start_lsn\] =\s*(@P\d+))`, `WHERE [cdc_data].[__$$start_lsn] >= $2 AND $1`),
	replace(`^SELECT MAX\(start_lsn\) (FROM \S+ WHERE tran_id <> 0x00)$`, `SELECT (SELECT TOP (1) start_lsn $1 ORDER BY start_lsn DESC)`),
}

// jdbcColumns answers DatabaseMetaData.getColumns. The numbers are ODBC's for each type.
const jdbcColumns = `SELECT DB_NAME() AS TABLE_CAT, s.name AS TABLE_SCHEM, t.name AS TABLE_NAME, c.name AS COLUMN_NAME, odbc.number AS DATA_TYPE, odbc.name AS TYPE_NAME,
	CASE WHEN c.max_length = -1 THEN 0 WHEN odbc.number = -9 THEN c.max_length / 2 WHEN odbc.number = -11 THEN 36
		WHEN c.precision > 0 THEN CAST(c.precision AS int) ELSE c.max_length END AS COLUMN_SIZE,
	CAST(c.max_length AS int) AS BUFFER_LENGTH, CASE WHEN c.precision > 0 AND odbc.number NOT IN (-7, 6) THEN CAST(c.scale AS int) END AS DECIMAL_DIGITS,
	10 AS NUM_PREC_RADIX, CAST(c.is_nullable AS int) AS NULLABLE, NULL AS REMARKS, NULL AS COLUMN_DEF, odbc.number AS SQL_DATA_TYPE, NULL AS SQL_DATETIME_SUB,
	CAST(c.max_length AS int) AS CHAR_OCTET_LENGTH, c.column_id AS ORDINAL_POSITION, IIF(c.is_nullable = 1, 'YES', 'NO') AS IS_NULLABLE,
	NULL AS SCOPE_CATALOG, NULL AS SCOPE_SCHEMA, NULL AS SCOPE_TABLE, NULL AS SOURCE_DATA_TYPE,
	IIF(c.is_identity = 1, 'YES', 'NO') AS IS_AUTOINCREMENT, IIF(c.is_computed = 1, 'YES', 'NO') AS IS_GENERATEDCOLUMN
	FROM ` + userTables + ` JOIN sys.columns AS c ON c.object_id = t.object_id
	LEFT JOIN (VALUES (N'bit', -7), (N'smallint', 5), (N'int', 4), (N'bigint', -5), (N'decimal', 3), (N'money', 3), (N'float', 6), (N'date', 91), (N'datetime2', 93),
		(N'char', 1), (N'varchar', 12), (N'nvarchar', -9), (N'uniqueidentifier', -11)) AS odbc(name, number) ON odbc.name = TYPE_NAME(c.user_type_id)
	WHERE t.is_ms_shipped = 0 AND t.name LIKE @P0 AND s.name LIKE @P1 ORDER BY s.name, t.name, c.column_id`

// Rewrite is for the method of that name, on a stand-in that Debezium reads. It leaves the product's statements as they are.
func Rewrite(text string) string {
	for _, r := range rules {
		text = r.pattern.ReplaceAllString(text, r.replacement)
	}
	return text
}
