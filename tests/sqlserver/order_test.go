package sqlserver

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/benthosmssqlcdc/benthos-mssql-cdc/tests/harness"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/tests/standin"
)

func changesAt(lsn string) string { return "cdc.dbo_t_CT WHERE __$start_lsn = " + lsn }

// underEachShape runs a test with each way in which the stand-in can number a bulk key update, or once on another server.
func underEachShape(t *testing.T, columns string, test func(db database)) {
	t.Parallel()
	harness.OnEachSeqvalShape(t, func(t *testing.T, options standin.Options) { test(enter(t, harness.Start(t, options)).with(columns)) })
}

func TestSeparateStatementsAreInOrderByCommandIDAndBySeqval(t *testing.T) {
	underEachShape(t, idAndValue, func(db database) {
		at := db.commit("INSERT t VALUES (2, 'a'); INSERT t VALUES (1, 'a'); UPDATE t SET v = 'b' WHERE id = 2; DELETE t WHERE id = 2; INSERT t VALUES (2, 'c')")
		want := []string{"2|2|a", "2|1|a", "3|2|a", "4|2|b", "1|2|b", "2|2|c"}
		db.reader.expect("SELECT __$operation, id, v FROM "+changesAt(at)+byCommand, want...)
		db.reader.expect("SELECT __$operation, id, v FROM "+allChanges(at, at)+bySeqval, want...)
	})
}

func TestCommandIDAndSeqvalOrderChangesAcrossTables(t *testing.T) {
	db := withTable(t, idAndValue)
	db.Table(harness.ChangeTable, "u", idAndValue)
	db.Commit("INSERT u VALUES (1, 'a'); INSERT u VALUES (2, 'a'); INSERT t VALUES (3, 'a'); INSERT u VALUES (4, 'a'); INSERT t VALUES (5, 'a')")
	const both = "SELECT id FROM (SELECT * FROM cdc.dbo_t_CT UNION ALL SELECT * FROM cdc.dbo_u_CT) AS c"
	db.reader.expect(both+byCommand, "1", "2", "3", "4", "5")
	db.reader.expect(both+bySeqval, "1", "2", "3", "4", "5")
}

func TestCommandIDIsNeitherNullNorNegative(t *testing.T) {
	db := withTable(t, idAndValue)
	db.Commit("INSERT t VALUES (1, 'a'), (2, 'a'); UPDATE t SET v = 'b'; DELETE t")
	db.reader.expect("SELECT COUNT(*) FROM cdc.dbo_t_CT WHERE __$command_id >= 0", "8")
}

func TestBothRowsOfAnUpdateDifferOnlyInTheOperation(t *testing.T) {
	db := withTable(t, idAndValue)
	db.InsertRange("t", 1, 3, 3)
	at := db.commit("UPDATE t SET v = 'new'")
	db.reader.expect("SELECT MIN(id), MAX(id), MIN(__$operation), MAX(__$operation) FROM "+changesAt(at)+
		" GROUP BY __$command_id, __$seqval, __$update_mask ORDER BY MIN(id)", "1|1|3|4", "2|2|3|4", "3|3|3|4")
}

func TestChangeOfOneKeyIsADeleteAndThenAnInsertInBothOrders(t *testing.T) {
	underEachShape(t, idAndValue, func(db database) {
		db.Commit("INSERT t VALUES (2, 'a')")
		at := db.commit("UPDATE t SET id = 1")
		db.reader.expect("SELECT __$operation, id FROM "+changesAt(at)+byCommand, "1|2", "2|1")
		db.reader.expect("SELECT __$operation, id FROM "+allChanges(at, at)+bySeqval, "1|2", "2|1")
	})
}

func TestChangeOfAUniqueColumnHasTheOldRowFirstInBothOrders(t *testing.T) {
	underEachShape(t, "id int PRIMARY KEY, v varchar(20) UNIQUE", func(db database) {
		db.Commit("INSERT t VALUES (1, 'old')")
		at := db.commit("UPDATE t SET v = 'new'")
		db.reader.expect("SELECT v FROM "+changesAt(at)+byCommand, "old", "new")
		db.reader.expect("SELECT v FROM "+allChanges(at, at)+bySeqval, "old", "new")
	})
}

func TestCommandIDPutsEachOldRowBeforeTheOneThatTakesItsKey(t *testing.T) {
	underEachShape(t, idAndValue, func(db database) {
		db.InsertRange("t", 1, 3, 3)
		at := db.commit("UPDATE t SET id = id + 1")
		db.reader.expect("SELECT v FROM "+changesAt(at)+" AND id = 2"+byCommand, "v2", "v1")
		db.reader.expect("SELECT v FROM "+changesAt(at)+" AND id = 3"+byCommand, "v3", "v2")
	})
}

// The function has no command id, so a reader resumes by these three.
func TestLSNSeqvalAndOperationNameOneChange(t *testing.T) {
	underEachShape(t, idAndValue, func(db database) {
		db.InsertRange("t", 1, 50, 50)
		db.Commit("UPDATE t SET id = id + 1; UPDATE t SET v = 'b'; DELETE t")
		db.reader.expect("SELECT DISTINCT COUNT(*) FROM "+allChanges(minLSN, maxLSN)+" GROUP BY __$start_lsn, __$seqval, __$operation", "1")
	})
}

func TestSeqvalsCanBeAggregatedAndCompared(t *testing.T) {
	db := withTable(t, idAndValue)
	db.Commit("INSERT t VALUES (1, 'a')")
	at := db.commit("DELETE t; INSERT t VALUES (1, 'b'), (2, 'b'), (3, 'b'); DELETE t WHERE id = 2")
	db.reader.expect("SELECT id FROM "+allChanges(at, at)+" GROUP BY id HAVING "+
		"MIN(CASE WHEN __$operation = 2 THEN __$seqval END) < MAX(CASE WHEN __$operation = 1 THEN __$seqval END)", "2")
}

// Rows from before an upgrade have no command id, and a position takes them for the lowest.
func TestNullSortsFirst(t *testing.T) {
	rows := empty(t).reader.rows("SELECT n FROM (VALUES (1), (NULL), (0)) AS v (n) ORDER BY n")
	assert.Equal(t, []string{"NULL", "0", "1"}, rows)
}

func TestStandInNumbersABulkKeyUpdateInTheShapeAsked(t *testing.T) {
	t.Parallel()
	for shape, want := range map[standin.Seqvals]struct {
		seqvals string
		rows    []string
	}{
		standin.SeqvalsShared:      {"2", []string{"1|1", "2|2", "1|2", "2|3"}},
		standin.SeqvalsInterleaved: {"4", []string{"1|1", "2|2", "1|2", "2|3"}},
		standin.SeqvalsInOrder:     {"4", []string{"1|1", "1|2", "2|2", "2|3"}},
	} {
		harness.NeedStandIn(t, "options")
		db := enter(t, harness.Start(t, standin.Options{KeyUpdateSeqvals: shape})).with(idAndValue)
		db.InsertRange("t", 1, 2, 2)
		at := db.commit("UPDATE t SET id = id + 1")
		db.reader.expect("SELECT COUNT(DISTINCT __$seqval) FROM "+changesAt(at), want.seqvals)
		db.reader.expect("SELECT __$operation, id FROM "+changesAt(at)+bySeqval, want.rows...)
	}
}
