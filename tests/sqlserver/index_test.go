package sqlserver

import (
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestReaderSeesWhatKindEachIndexIs(t *testing.T) {
	db := withTable(t, "id int CONSTRAINT a PRIMARY KEY, code int CONSTRAINT b UNIQUE, n int")
	db.Exec("CREATE UNIQUE INDEX c ON t (n) WHERE n IS NOT NULL; CREATE INDEX d ON t (n); ALTER INDEX d ON t DISABLE")
	db.reader.expect("SELECT name, type, is_unique, is_primary_key, has_filter, is_disabled, is_hypothetical, data_space_id FROM sys.indexes"+ofTheTable+" ORDER BY name",
		"a|1|true|true|false|false|false|1", "b|2|true|false|false|false|false|1", "c|2|true|false|true|false|false|1", "d|2|false|false|false|true|false|1")
}

func TestHeapIsIndexZeroAndIncludedColumnsAreNoPartOfAKey(t *testing.T) {
	db := withTable(t, "a int, b int, c int")
	db.Exec("CREATE UNIQUE INDEX x ON t (b, a) INCLUDE (c)")
	db.reader.expect("SELECT index_id, name FROM sys.indexes"+ofTheTable+" ORDER BY index_id", "0|NULL", "2|x")
	db.reader.expect("SELECT column_id, key_ordinal, is_included_column FROM sys.index_columns"+ofTheTable+" ORDER BY column_id", "1|2|false", "2|1|false", "3|0|true")
}

func TestFilteredOrDisabledIndexLetsDuplicatesIn(t *testing.T) {
	db := withTable(t, "id int PRIMARY KEY, code int NOT NULL, live bit")
	db.Exec("CREATE UNIQUE INDEX x ON t (code) WHERE live = 1; INSERT t VALUES (1, 7, 1), (2, 7, 0), (3, 7, 0)")
	db.reader.expect("SELECT COUNT(*) FROM t WHERE code = 7", "3")
	db.admin.expectError(2601, "UPDATE t SET live = 1 WHERE id = 2")
	db.Exec("ALTER INDEX x ON t DISABLE; UPDATE t SET live = 1 WHERE id = 2; DROP INDEX x ON t")
}

func TestInstanceListNamesTheChosenIndexAndFilegroup(t *testing.T) {
	db := withTable(t, "id int PRIMARY KEY, code int NOT NULL CONSTRAINT by_code UNIQUE", "@index_name = N'by_code'", "@filegroup_name = N'PRIMARY'")
	assert.Equal(t, []string{"true|by_code|PRIMARY|[code]"}, db.reader.columns(listInstances, 7, 10, 11, 13))
}

// partitioned has dbo.t with the ids 1 to 300, spread over three partitions by day.
func partitioned(t *testing.T) database {
	db := empty(t)
	db.Exec("CREATE PARTITION FUNCTION by_day (int) AS RANGE RIGHT FOR VALUES (1, 2); CREATE PARTITION SCHEME days AS PARTITION by_day ALL TO ([PRIMARY])")
	db.Exec("CREATE TABLE dbo.t (id int NOT NULL, day int NOT NULL, v int, PRIMARY KEY (id, day)) ON days (day); GRANT SELECT ON dbo.t TO reader")
	db.Exec("DECLARE @id int = 1; WHILE @id <= 300 BEGIN INSERT t VALUES (@id, @id % 3, 0); SET @id += 1 END")
	return db
}

func TestReaderSeesHowItsTableIsPartitioned(t *testing.T) {
	db := partitioned(t)
	db.reader.expect("SELECT f.name, f.fanout, c.column_id FROM sys.indexes AS i JOIN sys.partition_schemes AS s ON s.data_space_id = i.data_space_id "+
		"JOIN sys.partition_functions AS f ON f.function_id = s.function_id JOIN sys.index_columns AS c ON c.object_id = i.object_id AND c.index_id = i.index_id "+
		"WHERE i.object_id = OBJECT_ID(N'dbo.t') AND c.partition_ordinal = 1", "by_day|3|2")
	db.reader.expect("SELECT partition_number, [rows] FROM sys.partitions"+ofTheTable+" ORDER BY partition_number", "1|100", "2|100", "3|100")
	db.reader.expect("SELECT $PARTITION.by_day(-5), $PARTITION.[by_day](1), $PARTITION.by_day(9)", "1|2|3")
}

func TestUniqueIndexWithoutThePartitioningColumnCannotBeAligned(t *testing.T) {
	db := partitioned(t)
	db.admin.expectError(1908, "CREATE UNIQUE INDEX x ON t (id)")
	db.Exec("CREATE UNIQUE INDEX x ON t (id) ON [PRIMARY]")
	db.reader.expect("SELECT COUNT(*) FROM sys.partitions"+ofTheTable+" AND index_id > 1", "1")
}

// KB2965553 says which of these read every row.
func TestTopOnAPartitionedTableIsCheapOnlyWithinAPartition(t *testing.T) {
	db := partitioned(t)
	for query, want := range map[string]struct {
		id       string
		examined int64
	}{
		"SELECT TOP (1) id FROM t WHERE id > 100 ORDER BY id, day":          {"101", 200},
		"SELECT id FROM t ORDER BY id OFFSET 4 ROWS FETCH NEXT 1 ROWS ONLY": {"5", 300},
		"SELECT MAX(id) FROM t":                             {"300", 300},
		"SELECT COUNT(*) FROM t WHERE id BETWEEN 10 AND 19": {"10", 10},
		"SELECT MAX(id) FROM t WHERE day = 1":               {"298", 1},
		"SELECT TOP (1) id FROM t WHERE $PARTITION.by_day(day) = 3 AND id > 101 ORDER BY id, day": {"104", 1},
		"SELECT MIN(x.id) FROM (VALUES (1), (2), (3)) AS p (n) CROSS APPLY " +
			"(SELECT TOP (2) c.id FROM t AS c WHERE $PARTITION.[by_day](c.day) = p.n ORDER BY c.id DESC) AS x": {"295", 6},
	} {
		db.reader.expect(query, want.id)
		if db.HasStandIn("counters") {
			before := db.Stats().RowsExamined
			db.reader.rows(query)
			assert.Equal(t, want.examined, db.Stats().RowsExamined-before, query)
		}
	}
}
