package postgres

import (
	"bytes"
	"fmt"
	"io"
	"math/rand/v2"
	"net"
	"strings"
	"testing"

	"github.com/jackc/pgx/v5/pgproto3"
	"github.com/redpanda-data/benthos/v4/public/service"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/change"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/tests/harness"
)

// tracedConn adds a line to a trace for each request. The rows of a COPY are none, and neither is the pool's ping of an idle connection.
type tracedConn struct {
	net.Conn
	trace io.Writer
}

func (c tracedConn) Write(p []byte) (int, error) {
	const copyData, copyDone = 'd', 'c'
	if p[0] != copyData && p[0] != copyDone && !bytes.Contains(p, []byte("-- ping")) {
		_, _ = io.WriteString(c.trace, "request\n")
	}
	return c.Conn.Write(p)
}

// roundTrips writes a batch, and counts how often the output turned from sending requests to reading answers.
func (s *rig) roundTrips(batch ...*service.Message) (trips int) {
	s.t.Helper()
	var trace harness.Log
	for _, conn := range s.output.destination.pool.AcquireAllIdle(s.t.Context()) {
		socket := conn.Conn().PgConn().Conn().(*countingConn)
		socket.Conn = tracedConn{socket.Conn, &trace}
		conn.Conn().PgConn().Frontend().Trace(&trace, pgproto3.TracerOptions{SuppressTimestamps: true})
		conn.Release()
	}
	s.write(batch...)
	asked := false
	for line := range strings.Lines(trace.String()) {
		switch {
		case line == "request\n":
			asked = true
		case asked && strings.HasPrefix(line, "B\tReadyForQuery"):
			trips, asked = trips+1, false
		}
	}
	return trips
}

func TestRoundTripsOfABatch(t *testing.T) {
	s := newLinkedRig(t, "")
	src := newSource("t", intType, intType)
	const rows = 20_000
	s.write(src.reads(0, rows-1, `"v":0`)...)
	model := map[int]int{}
	for id := range rows {
		model[id] = 0
	}

	// The first batches of a connection also prepare statements.
	for _, op := range []change.Op{change.Insert, change.Update, change.Delete} {
		s.write(src.row(op, -1, `"v":1`))
	}

	random := rand.New(rand.NewPCG(1, 2))
	var mixed service.MessageBatch
	for n := range 10_000 {
		id := random.IntN(2 * rows)
		op := change.Update
		if _, exists := model[id]; !exists {
			op = change.Insert
		} else if random.IntN(4) == 0 {
			op = change.Delete
		}
		mixed, model[id] = append(mixed, src.row(op, id, fmt.Sprint(`"v":`, n))), n
		if op == change.Delete {
			delete(model, id)
		}
	}
	assert.Equal(t, 4, s.roundTrips(mixed...), "changes to any row")
	sum := 0
	for _, v := range model {
		sum += v
	}
	require.Equal(t, []string{fmt.Sprint(len(model), "|", sum)}, s.Rows("SELECT count(*), sum(v) FROM dbo.t"))

	var inserts service.MessageBatch
	for id := range 5000 {
		inserts = append(inserts, src.row(change.Insert, 2*rows+id, `"v":0`))
	}
	assert.Equal(t, 3, s.roundTrips(inserts...), "inserts")
	for _, op := range []change.Op{change.Insert, change.Update, change.Delete} {
		assert.Equal(t, 2, s.roundTrips(src.row(op, -1, `"v":1`)), "one %s", op)
	}
}

func TestManyTablesShareTheirRoundTrips(t *testing.T) {
	s := newLinkedRig(t, "")
	var first, second, third service.MessageBatch
	for i := range 20 {
		src := newSource(fmt.Sprint("t", i), intType, intType)
		first = append(first, src.row(change.Insert, 1, `"v":1`))
		second = append(second, src.row(change.Update, 1, `"v":0`))
		third = append(third, src.row(change.Update, 1, `"v":2`), src.row(change.Insert, 2, `"v":3`))
	}
	s.write(first...)
	s.write(second...)
	assert.Equal(t, 2, s.roundTrips(third...))
	assert.Equal(t, []string{"1|2", "2|3"}, s.Rows("SELECT id, v FROM dbo.t19 ORDER BY id"))
}

func TestRefusalOfAStatementThatWasNotWaitedFor(t *testing.T) {
	s := newLinkedRig(t, "")
	a, b := newSource("a", intType, intType), newSource("b", intType, intType)
	s.write(a.row(change.Insert, 1, `"v":1`), b.row(change.Insert, 1, `"v":1`))
	held := s.receipts()
	// A fault that may pass is not tried again with care, so the first try alone must name the table.
	s.Exec(`CREATE FUNCTION fail() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN RAISE 'full' USING ERRCODE = 'disk_full'; END $$;
		CREATE TRIGGER fail BEFORE UPDATE ON dbo.b FOR EACH ROW EXECUTE FUNCTION fail()`)

	refusal := s.refuses(`cannot write to "dbo"."b"`, a.row(change.Update, 1, `"v":2`), b.row(change.Update, 1, `"v":2`))
	assert.Equal(t, "b", refusal.Table.Name)
	assert.Equal(t, []string{"1"}, s.Rows("SELECT v FROM dbo.a"))
	assert.Equal(t, held, s.receipts())
	assert.Equal(t, held, s.input.confirmed)
}

func TestTableWithARule(t *testing.T) {
	s := newLinkedRig(t, "")
	src := newSource("t", intType, intType)
	s.write(src.row(change.Insert, 1, `"v":1`))
	s.Exec("CREATE TABLE audit (v int); CREATE RULE audit AS ON UPDATE TO dbo.t DO ALSO INSERT INTO audit VALUES (NEW.v)")
	s.write(src.row(change.Update, 1, `"v":2`), src.row(change.Update, 2, `"v":3`))
	assert.Equal(t, []string{"1|2", "2|3"}, s.Rows("SELECT id, v FROM dbo.t ORDER BY id"))
	assert.Equal(t, []string{"2"}, s.Rows("SELECT v FROM audit"))
}

func TestOneRowBatchesAreNotPlannedAgain(t *testing.T) {
	s := newLinkedRig(t, "")
	src := newSource("t", intType, intType)
	for id := range 20 {
		s.write(src.row(change.Insert, id, `"v":1`))
	}
	var kept, replanned int
	require.NoError(t, s.output.destination.pool.QueryRow(t.Context(),
		"SELECT count(*) FILTER (WHERE generic_plans > 0), count(*) FILTER (WHERE custom_plans > 5) FROM pg_prepared_statements").Scan(&kept, &replanned))
	assert.Equal(t, 6, kept)
	assert.Zero(t, replanned)
}

func TestNothingIsPreparedBehindAPooler(t *testing.T) {
	s := newLinkedRig(t, "")
	pool := s.output.destination.pool
	for _, conn := range pool.AcquireAllIdle(t.Context()) {
		preparedOn(conn.Conn(), conn.Conn().PgConn().PID()+1)
		conn.Release()
	}
	src := newSource("t", intType, intType)
	for _, op := range []change.Op{change.Insert, change.Delete, change.Insert, change.Update} {
		s.write(src.row(op, 1, fmt.Sprint(`"v":`, src.position)))
	}
	assert.Equal(t, []string{"1|3"}, s.Rows("SELECT id, v FROM dbo.t"))
	assert.Equal(t, s.input.confirmed, s.receipts())
	var count int
	require.NoError(t, pool.QueryRow(t.Context(), "SELECT count(*) FROM pg_prepared_statements").Scan(&count))
	assert.Zero(t, count)
}

func TestCopyEscapesEachCharacterThatItMust(t *testing.T) {
	s := newLinkedRig(t, "")
	src := newSource("t", intType, nameType, intType)
	texts := []string{"plain", "a\tb", "a\nb", "a\rb", `a\b`, `\N`, `\.`}
	var batch service.MessageBatch
	var want []string
	for id := range copyRows {
		text := texts[id%len(texts)]
		batch, want = append(batch, src.row(change.Insert, id, fmt.Sprintf(`"v":%q,"w":null`, text))), append(want, text+"|NULL")
	}
	s.write(batch...)
	assert.Equal(t, want, s.Rows("SELECT v, w FROM dbo.t ORDER BY id"))
	assert.Equal(t, []string{"1"}, s.Rows("SELECT count(DISTINCT xmin::text) FROM dbo.t WHERE xmin::text <> (SELECT xmin::text FROM dbo._cdc_receipts)"),
		"a COPY wrote them, behind its savepoint")
}

func TestPlanForAnEmptyTableIsNotKept(t *testing.T) {
	s := newLinkedRig(t, "")
	src := newSource("t", intType, intType)
	s.write(src.row(change.Insert, 0, `"v":1`))
	for _, emptied := range []bool{false, true} {
		if emptied {
			s.write(src.row(change.Delete, 0, ""))
		}
		s.Exec("VACUUM ANALYZE dbo.t")
		for range 10 {
			s.write(src.row(change.Delete, -1, ""))
		}
	}
	s.write(src.reads(1, 5000, `"v":1`)...)

	var plan string
	pool := s.output.destination.pool
	require.NoError(t, pool.QueryRow(t.Context(), "SELECT name FROM pg_prepared_statements WHERE statement LIKE 'DELETE%'").Scan(&plan))
	require.NoError(t, pool.QueryRow(t.Context(), "EXPLAIN (FORMAT JSON) EXECUTE "+plan+" ('{1}', '{1}')").Scan(&plan))
	assert.Contains(t, plan, "Index Scan")
}
