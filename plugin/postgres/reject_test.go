package postgres

import (
	"fmt"
	"strings"
	"testing"

	"github.com/redpanda-data/benthos/v4/public/service"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/internal/sink/link"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/change"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/tests/servers"
)

func TestRefusedRowIsNamedOrSetAsideAlone(t *testing.T) {
	for name, each := range map[string]struct {
		fields string
		key    []string
		op     change.Op
	}{
		"changes": {"", []string{"id"}, change.Insert}, "snapshot": {"", []string{"id"}, change.Read}, "keyless": {"", nil, change.Read},
		"history": {"mode: history\n", []string{"id"}, change.Insert}, "scd2": {"mode: scd2\n", []string{"id"}, change.Insert},
	} {
		t.Run(name, func(t *testing.T) {
			s, other, src := newLinkedRig(t, each.fields), newSource("other", intType), newSource("t", intType, nameType)
			src.Key = each.key
			s.write(src.snapshot()...)
			s.Exec("ALTER TABLE dbo.t ADD CONSTRAINT plain CHECK (length(v) < 3)")
			batch := service.MessageBatch{other.row(change.Insert, 1, "")}
			for id := range 1000 {
				batch = append(batch, src.event(each.op, "", fmt.Sprintf(`"id":%d,"v":%q`, id, map[bool]string{true: "secret", false: "ok"}[id == 700])))
			}
			refusal := s.refuses(`check constraint "plain"`, batch...)
			assert.Equal(t, link.Refusal{Table: tableT, Position: position(702), Reason: refusal.Reason, Lasting: true}, refusal)
			assert.Contains(t, refusal.Reason, "on_reject: dead_letter")

			s.restart(s.DSN, each.fields+"on_reject: dead_letter")
			for range 2 {
				s.write(batch...)
				assert.Equal(t, []string{"999|1"}, s.Rows("SELECT count(*), (SELECT count(*) FROM dbo.other) FROM dbo.t"))
				assert.Equal(t, []string{"t|" + position(702) + "|secret"}, s.Rows("SELECT table_name, position, message->'after'->>'v' FROM dbo._cdc_rejected"))
			}
			assert.Contains(t, s.log.String(), "lacks 1 changes")
			assert.NotContains(t, s.log.String(), "secret")
		})
	}
}

func TestChangeAheadOfARefusedOneStillArrives(t *testing.T) {
	s, src := newLinkedRig(t, "on_reject: dead_letter"), newSource("t", intType, intType)
	s.write(src.snapshot()...)
	s.Exec(`CREATE FUNCTION judge() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
			IF NEW.v < 0 THEN RAISE 'secret %', NEW.v USING ERRCODE = 'check_violation'; END IF; RETURN NEW; END $$;
		CREATE TRIGGER judge BEFORE INSERT OR UPDATE ON dbo.t FOR EACH ROW EXECUTE FUNCTION judge()`)
	s.write(src.row(change.Insert, 1, `"v":1`), src.row(change.Update, 1, `"v":-1`), src.row(change.Update, 1, `"v":-2`))
	assert.Equal(t, []string{"1|1|2"}, s.Rows("SELECT id, v, (SELECT count(*) FROM dbo._cdc_rejected) FROM dbo.t"))
	assert.NotContains(t, s.log.String(), "secret")
}

func TestRowThatBreaksADeferredConstraintIsSetAside(t *testing.T) {
	s, src := newLinkedRig(t, "on_reject: dead_letter"), newSource("t", intType, intType)
	s.write(src.snapshot()...)
	s.Exec("ALTER TABLE dbo.t ADD FOREIGN KEY (v) REFERENCES dbo.t DEFERRABLE")
	s.write(src.row(change.Insert, 1, `"v":1`), src.row(change.Insert, 2, `"v":9`), src.row(change.Insert, 3, `"v":1`))
	assert.Equal(t, []string{"1", "3"}, s.Rows("SELECT id FROM dbo.t ORDER BY id"))
	assert.Equal(t, []string{"2"}, s.Rows("SELECT message->'key'->>'id' FROM dbo._cdc_rejected"))
}

func TestRowSecurityThatCanHideRowsIsRefused(t *testing.T) {
	s, src := newLinkedRig(t, "on_reject: dead_letter"), newSource("t", intType)
	s.write(src.snapshot(`"id":1`, `"id":2`, `"id":3`)...)
	s.restart(s.asNewUser("GRANT USAGE ON SCHEMA dbo TO %[1]s; GRANT ALL ON ALL TABLES IN SCHEMA dbo TO %[1]s"), "on_reject: dead_letter")
	s.write(src.row(change.Delete, 1, ""))
	s.Exec("ALTER TABLE dbo.t ENABLE ROW LEVEL SECURITY; CREATE POLICY reads ON dbo.t FOR SELECT USING (true); CREATE POLICY few ON dbo.t USING (id > 2)")
	removal := src.row(change.Delete, 2, "")
	reason := s.refuses("row-level security", removal).Reason

	s.Exec(reason[strings.Index(reason, "CREATE POLICY"):strings.Index(reason, " and exempt")])
	s.write(removal)
	assert.Equal(t, []string{"3"}, s.Rows("SELECT id FROM dbo.t"))
	s.Exec("CREATE POLICY none ON dbo.t AS RESTRICTIVE FOR DELETE USING (false)")
	s.refuses("row-level security", src.row(change.Delete, 3, ""))
}

func TestValuesThatFitGoOnUnderAView(t *testing.T) {
	s, src := newLinkedRig(t, ""), newSource("t", intType, change.Type{Base: "varchar", Length: 5})
	s.write(src.snapshot()...)
	s.Exec("CREATE VIEW report AS TABLE dbo.t")
	src.Columns[1].Length = 50
	s.write(src.reads(1, 2*copyRows, `"v":"short"`)...)
	assert.Equal(t, []string{"200"}, s.Rows("SELECT count(*) FROM report"))

	long := src.row(change.Insert, 0, `"v":"a long secret"`)
	assert.True(t, s.refuses("on view report", long).Lasting)
	s.Exec("DROP VIEW report")
	s.write(long)
}

func TestAlterGivesWayToAnOpenReader(t *testing.T) {
	s, src := newLinkedRig(t, ""), newSource("t", intType, change.Type{Base: "varchar", Length: 5})
	s.write(src.snapshot()...)
	release := s.hold("TABLE dbo.t")
	src.Columns[1].Length = 50
	s.write(src.row(change.Insert, 1, `"v":"short"`))
	added := src.row(change.Insert, 2, `"v":"short","w":1`)
	assert.False(t, s.refuses("while another session's transaction uses it", added).Lasting)
	assert.Equal(t, []string{"1"}, s.Rows("SELECT id FROM dbo.t"))
	release()
	s.write(added)
}

func TestBatchWithMoreTablesThanPostgresHasLocksIsCutUp(t *testing.T) {
	s := newLinkedRig(t, "mode: history")
	// This server has room for the locks of a few hundred new tables.
	small := servers.NewPostgres(t)
	s.Database = small.Database(t)
	s.Exec("ALTER SYSTEM SET max_connections = 10")
	s.Exec("ALTER SYSTEM SET max_locks_per_transaction = 10")
	s.Exec("ALTER SYSTEM SET shared_buffers = '4MB'")
	s.Exec("ALTER SYSTEM SET fsync = off")
	require.NoError(t, small.Restart())
	s.restart(s.DSN, "mode: history")
	var batch service.MessageBatch
	for n := range maxTables + 100 {
		batch = append(batch, newSource(fmt.Sprint("t", n), intType).row(change.Insert, 1, ""))
	}
	s.refuses("max_locks_per_transaction", batch...)
	// The input sends a batch again until it is taken.
	for tries := 0; s.try(batch...) != nil; tries++ {
		require.Less(t, tries, 5)
	}
	assert.Len(t, s.receipts(), len(batch))
}

func TestLimitsOfPostgresNameTheRemedy(t *testing.T) {
	s, wide := newLinkedRig(t, ""), newSource("wide", intType)
	var members []string
	for n := range 800 {
		wide.Columns = append(wide.Columns, change.Column{Name: fmt.Sprint("c", n), Type: change.Type{Base: "money"}})
		members = append(members, fmt.Sprintf(`"c%d":"922337203685477.5807"`, n))
	}
	s.refuses("exclude_columns", wide.row(change.Insert, 1, strings.Join(members, ",")))
	assert.Contains(t, s.check("", wide)[0].Reason, "exclude_columns")

	s.Exec("CREATE DATABASE latin TEMPLATE template0 ENCODING 'LATIN1'")
	s.DSN = server.DSN("latin")
	s.restart(s.DSN, "")
	src := newSource("t", intType, nameType)
	batch := service.MessageBatch{src.row(change.Insert, 1, `"v":"è"`), src.row(change.Insert, 2, `"v":"€😀"`)}
	assert.NotContains(t, s.refuses("ENCODING 'UTF8'", batch...).Reason, "0xe2")
	assert.Contains(t, s.check("", src)[0].Reason, "ENCODING 'UTF8'")
	s.restart(s.DSN, "on_reject: dead_letter")
	s.write(batch...)
	assert.Contains(t, s.Rows("SELECT message FROM dbo._cdc_rejected")[0], `"v":"\u20ac\ud83d\ude00"`)
}

func TestSweepOutlastsTheStatementTimeout(t *testing.T) {
	s, src := newLinkedRig(t, ""), newSource("t", intType)
	s.write(src.snapshot(`"id":1`)...)
	s.Exec(`CREATE FUNCTION timeout() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN ASSERT current_setting('statement_timeout') = '0'; RETURN OLD; END $$;
		CREATE TRIGGER timeout BEFORE DELETE ON dbo.t FOR EACH ROW EXECUTE FUNCTION timeout()`)
	s.restart(s.DSN+"&statement_timeout=60000", "")
	s.write(src.snapshot()...)
	require.Empty(t, s.Rows("TABLE dbo.t"))
}
