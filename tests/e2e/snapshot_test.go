package e2e

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/benthosmssqlcdc/benthos-mssql-cdc/tests/harness"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/tests/standin"
)

var fromSnapshot = settings{"start_from": "snapshot"}

// inChunksOfTen relies on a chunk being a tenth of a second's rows.
var inChunksOfTen = settings{"start_from": "snapshot", "snapshot_rows_per_second": 100, "batch": settings{"rows": 10}}

func count(messages []message, op string) (n int) {
	for _, m := range messages {
		if m.Op == op {
			n++
		}
	}
	return n
}

func TestSnapshotThenStream(t *testing.T) {
	inEveryReading(t, func(t *testing.T, r reading) {
		s := serverWith(t, r.path, "t", "empty")
		s.InsertRange("t", 1, 2, 1)
		pipeline := s.Pipeline(r.settings()).With(fromSnapshot)

		messages := pipeline.Drain()
		require.Equal(t, []string{"read 1", "read 2", "snapshot_end", "snapshot_end"}, harness.Briefs(messages))
		read := messages[0]
		assert.Equal(t, fmt.Sprintf(`{"op":"read","database":%q,"table":"dbo.t","lsn":%q,"position":%q,"key":{"id":1},"after":{"id":1,"v":"v1"}}`, s.Database, s.MaxLSN(), read.Position), read.Body)
		assert.Equal(t, "read", read.Meta["operation"])
		assert.Contains(t, read.Meta["table_info"], `"from_snapshot":true`)
		assert.Equal(t, "dbo.empty", messages[3].Table)
		assert.LessOrEqual(t, messages[2].Began, read.Position)

		s.Commit("UPDATE t SET v = 'new' WHERE id = 1")
		later := pipeline.Drain()
		require.Len(t, later, 1)
		assert.Greater(t, later[0].Position, read.Position)
		assert.NotContains(t, later[0].Meta["table_info"], "from_snapshot")
	})
}

func TestSnapshotRowsLookAsInTheStream(t *testing.T) {
	t.Parallel()
	s := serverWith(t, harness.Function)
	everyType(s, harness.Function)
	s.Table(harness.Function, "u", "id int PRIMARY KEY, twice AS id * 2, gone int, v varchar(20)")
	s.Exec("ALTER TABLE u DROP COLUMN gone; ALTER TABLE u ADD gone int")
	s.Commit("INSERT u (id, v, gone) VALUES (1, 'a', 5)")
	s.SetReadOnly(s.Database, true)

	streamed := harness.Replica{}.Apply(s.Pipeline(nil).Drain()...)
	assert.Equal(t, streamed, harness.Replica{}.Apply(s.Pipeline(fromSnapshot).Drain()...))
	assert.Equal(t, harness.Row{"id": "1", "v": `"a"`}, streamed[`dbo.u{"id":1}`])
}

func TestUnacknowledgedChunkIsReadAgain(t *testing.T) {
	t.Parallel()
	s := serverWith(t, harness.Function, "t")
	s.InsertRange("t", 1, 100, 100)
	pipeline := s.Pipeline(fromSnapshot).With(batchesOf(10))

	stuck := pipeline.With(settings{"max_in_flight": 20})
	stuck.Threads = 20
	stuck.Processors = []string{`sleep: {duration: '${! if this.key.id == 45 { "1h" } else { "0s" } }'}`}
	run := stuck.Start(refuse("read 41"))
	delivered := run.Await(91)
	run.Abort()

	assert.Equal(t, s.Rows("t"), harness.Replica{}.Apply(delivered...).Apply(pipeline.Drain()...))
}

func TestSnapshotResumesWhereItStopped(t *testing.T) {
	inEveryReading(t, func(t *testing.T, r reading) {
		s := serverWith(t, r.path, "t")
		s.InsertRange("t", 1, 100, 100)
		pipeline := s.Pipeline(r.settings()).With(inChunksOfTen)

		first := takeBatches(t, pipeline, 5)
		require.Len(t, first, 50)
		s.Commit("UPDATE t SET v = 'new' WHERE id = 10; DELETE t WHERE id = 20")
		second := pipeline.With(settings{"snapshot_rows_per_second": 0}).Drain()

		assert.Equal(t, s.Rows("t"), harness.Replica{}.Apply(first...).Apply(second...))
		assert.Equal(t, 50, count(second, "read"))
	})
}

func TestSnapshotAheadOfCaptureConverges(t *testing.T) {
	inEveryReading(t, func(t *testing.T, r reading) {
		s := serverWith(t, r.path, "t")
		s.Exec("INSERT t VALUES (1, 'a'), (2, 'a')")
		s.Exec("UPDATE t SET v = 'b'")
		pipeline := s.Pipeline(r.settings()).With(fromSnapshot)
		replica := harness.Replica{}.Apply(pipeline.Drain()...)
		assert.Equal(t, s.Rows("t"), replica)

		// A net window sees row 2 come and go, and would say nothing of it.
		s.Commit("DELETE t WHERE id = 2")
		assert.Equal(t, s.Rows("t"), replica.Apply(pipeline.Drain()...))
	})
}

func TestLockedRowHoldsUpNothingElse(t *testing.T) {
	t.Parallel()
	s := serverWith(t, harness.Function, "t", "u")
	s.InsertRange("t", 1, 100, 100)
	s.InsertRange("u", 1, 3, 3)
	writer, err := s.Admin.Begin()
	require.NoError(t, err)
	_, err = writer.Exec("DELETE t WHERE id = 5")
	require.NoError(t, err)
	if s.HasStandIn("hooks") {
		s.OnRequest(func(request standin.Request) standin.Fault {
			assert.NotRegexp(t, "(?i)NOLOCK|READPAST|UNCOMMITTED", request.Text)
			return standin.Fault{}
		})
	}

	run := s.Pipeline(inChunksOfTen).With(settings{"stop_at": "latest"}).Start(nil)
	assert.Equal(t, 1, count(run.Await(84), "snapshot_end"), "the other table and most of this one are loaded meanwhile")
	assert.Contains(t, run.Log(), "dbo.t: a writer's lock is in the snapshot's way")
	require.NoError(t, writer.Rollback())
	assert.Equal(t, s.Rows("t", "u"), harness.Replica{}.Apply(run.Finish()...))
}

func TestAnyKeyIsPagedInLinearTime(t *testing.T) {
	t.Parallel()
	const rows = 400
	at := func(i int, unit time.Duration) time.Time {
		return time.Date(2027, 1, 2, 0, 0, 0, 0, time.UTC).Add(time.Duration(i) * unit)
	}
	scatter := func(i int) uint32 { return uint32(i) * 2654435761 }
	for columns, key := range map[string]func(i int) []any{
		"a datetime2, b int, PRIMARY KEY (a, b)":               func(i int) []any { return []any{at(i/7, 100), i} },
		"a bit, b bit, c int, PRIMARY KEY (a DESC, b, c DESC)": func(i int) []any { return []any{i < 390, i%2 == 0, i} },
		"a varchar(9) COLLATE Greek_CI_AS PRIMARY KEY":         func(i int) []any { return []any{fmt.Sprint(foreign([]string{"α", "Β", "ω'"}[i%3]), i)} },
		"a nvarchar(9), b int, PRIMARY KEY (a, b)":             func(i int) []any { return []any{[]string{"n", "N", "n ", "😀"}[i%4], i} },
		"a char(5) PRIMARY KEY":                                func(i int) []any { return []any{fmt.Sprint(i)} },
		"a uniqueidentifier PRIMARY KEY":                       func(i int) []any { return []any{fmt.Sprintf("%08x-0000-0000-0000-%012x", i, scatter(i))} },
		"a varbinary(4) PRIMARY KEY":                           func(i int) []any { return []any{[]byte{byte(i), byte(i >> 8), 1}} },
		"a decimal(38,9) PRIMARY KEY":                          func(i int) []any { return []any{fmt.Sprintf("-9999999999999999999999999.%09d", i)} },
		"a money PRIMARY KEY":                                  func(i int) []any { return []any{fmt.Sprintf("0.%04d", i)} },
		"a bigint PRIMARY KEY":                                 func(i int) []any { return []any{int64(i*i*i*i) * 300_000_000} },
		"a real PRIMARY KEY":                                   func(i int) []any { return []any{float64(i) / 10} },
		"a date PRIMARY KEY":                                   func(i int) []any { return []any{at(i, 24*time.Hour)} },
		"a time PRIMARY KEY":                                   func(i int) []any { return []any{at(i, 100)} },
		"a smalldatetime PRIMARY KEY":                          func(i int) []any { return []any{at(i, time.Minute)} },
		"a datetime PRIMARY KEY":                               func(i int) []any { return []any{at(i, time.Second/300)} },
		"a datetimeoffset PRIMARY KEY":                         func(i int) []any { return []any{at(i, 100).In(time.FixedZone("", (i%5-2)*3600))} },
		"a hierarchyid PRIMARY KEY":                            func(i int) []any { return []any{fmt.Sprintf("/%d/%d/", i%7, i)} },
	} {
		t.Run(columns, func(t *testing.T) {
			t.Parallel()
			s := serverWith(t, harness.Function)
			s.Table(harness.Function, "t", columns)
			require.NoError(t, s.BulkInsert(s.Database, "dbo.t", rows, rows, key))
			pipeline := s.Pipeline(settings{"start_from": "snapshot", "snapshot_rows_per_second": 400, "batch": settings{"rows": 40}})

			// The restart takes the bounds through the checkpoint.
			messages := takeBatches(t, pipeline, 4)
			messages = append(messages, pipeline.Drain()...)
			if s.HasStandIn("counters") {
				assert.Less(t, s.LoginStats(harness.Reader).RowsExamined, int64(6*rows))
			}

			assert.Equal(t, harness.Replica{}.Apply(s.Pipeline(nil).Drain()...), harness.Replica{}.Apply(messages...))
			assert.LessOrEqual(t, count(messages, "read"), rows+40, "at most one chunk is repeated")
		})
	}
}

func TestNewInstanceThatAddsAColumnReloadsItsTableAlone(t *testing.T) {
	inEveryReading(t, func(t *testing.T, r reading) {
		s := serverWith(t, r.path, "t", "u")
		s.InsertRange("t", 1, 3, 3)
		s.InsertRange("u", 1, 3, 3)
		run := s.Pipeline(r.settings()).With(fromSnapshot).Start(nil)
		run.Await(8)

		s.Exec("ALTER TABLE t ADD status int NOT NULL DEFAULT 1")
		s.Enable(r.path, "t", "dbo_t_2")
		s.Capture()
		messages := run.Await(12)
		assert.Equal(t, []string{"read 1", "read 2", "read 3", "snapshot_end"}, harness.Briefs(messages[8:]))
		assert.Equal(t, s.Rows("t", "u"), harness.Replica{}.Apply(messages...))
	})
}

func TestTableThatJoinsOrHasAGapIsLoadedAlone(t *testing.T) {
	inEveryReading(t, func(t *testing.T, r reading) {
		s := serverWith(t, r.path, "a", "b")
		s.InsertRange("a", 1, 2, 1)
		s.InsertRange("b", 11, 2, 1)
		pipeline := s.Pipeline(r.settings()).With(settings{"start_from": "snapshot", "on_gap": "snapshot"})
		first := pipeline.With(settings{"capture_instances": []string{"dbo.a"}}).Drain()

		joined := pipeline.Drain()
		assert.Equal(t, []string{"11", "12", "snapshot_end"}, ids(joined))

		s.Commit("DELETE b WHERE id = 11")
		s.InsertRange("a", 3, 1, 1)
		s.CleanUp("dbo_b", s.MaxLSN())
		reloaded := pipeline.Drain()
		assert.Equal(t, []string{"gap", "3", "12", "snapshot_end"}, ids(reloaded))
		assert.Equal(t, s.Rows("a", "b"), harness.Replica{}.Apply(slices.Concat(first, joined, reloaded)...), "snapshot_end takes out the row that was deleted in the gap")
	})
}

func TestStreamMovesWhileATableWithoutAKeyIsRead(t *testing.T) {
	t.Parallel()
	s := serverWith(t, harness.Function, "t")
	s.Table(harness.Function, "log", "id int, v varchar(20)")
	s.InsertRange("log", 1, 100, 100)
	pipeline := s.Pipeline(inChunksOfTen).With(settings{"connections": 1})
	takeBatches(t, pipeline, 3)

	proceed := make(chan struct{})
	s.OnRead(func(read standin.Read) standin.Fault {
		if read.Table == "log" && read.Row == 50 {
			<-proceed
		}
		return standin.Fault{}
	})
	run := pipeline.With(settings{"snapshot_rows_per_second": 0, "stop_at": "latest"}).Start(nil)
	run.AwaitStart()
	s.InsertRange("t", 1, 1, 1)
	harness.Eventually(t, "the change", func() bool { return count(run.Messages(), "insert") == 1 })
	close(proceed)

	positions := map[string]bool{}
	for _, m := range run.Finish() {
		// The other table's row is read too, if its chunk happens to follow the insert.
		if m.Op == "read" && m.Table == "dbo.log" {
			positions[m.Position] = true
		}
	}
	assert.Len(t, positions, 100, "the pass starts over, and each row has a position of its own")
}

func TestChunksOfOneTableAreReadSideBySide(t *testing.T) {
	t.Parallel()
	s := serverWith(t, harness.Function, "t")
	s.InsertRange("t", 1, 20_000, 20_000)

	// Each of the first three chunks waits for the other two.
	var reading atomic.Int32
	together := make(chan struct{})
	s.OnRead(func(read standin.Read) standin.Fault {
		if read.Table == "t" && read.Row == 1 {
			if reading.Add(1) == 3 {
				close(together)
			}
			select {
			case <-together:
			case <-t.Context().Done():
			}
		}
		return standin.Fault{}
	})
	assert.Equal(t, 20_000, count(s.Pipeline(fromSnapshot).With(settings{"connections": 3}).Drain(), "read"))
}

func TestRowsFarLargerThanExpectedAreCutIntoSmallerChunks(t *testing.T) {
	t.Parallel()
	s := serverWith(t, harness.Function)
	s.Table(harness.Function, "t", "id int PRIMARY KEY, body varchar(max)")
	body := strings.Repeat("x", 200_000)
	require.NoError(t, s.BulkInsert(s.Database, "dbo.t", 60, 60, func(i int) []any { return []any{i, body} }))
	assert.Equal(t, 60, count(s.Pipeline(fromSnapshot).Drain(), "read"))
	assert.Equal(t, 60, count(s.Pipeline(nil).Drain(), "insert"))
}

func TestSnapshotRateHoldsAndProgressIsLogged(t *testing.T) {
	t.Parallel()
	s := serverWith(t, harness.Function, "t")
	s.InsertRange("t", 1, 100_000, 100_000)
	began := time.Now()
	run := s.Pipeline(fromSnapshot).With(settings{"snapshot_rows_per_second": 200}).Start(nil)
	run.AwaitLog("dbo.t: snapshot at ")

	// A slow machine only makes this easier to meet.
	assert.LessOrEqual(t, float64(len(run.Stop())), 200*time.Since(began).Seconds()+20)
	assert.Regexp(t, `snapshot at \d+ of about 100000 rows \(\d%\), \d+ rows/s, time left \d`, run.Log())
}

func TestSnapshotCannotStopInThePast(t *testing.T) {
	t.Parallel()
	s := serverWith(t, harness.Function, "t")
	s.InsertRange("t", 1, 100, 100)
	pipeline := s.Pipeline(inChunksOfTen)
	requireFault(t, pipeline.With(settings{"stop_at": s.MaxLSN()}), "stop_at", "use latest or never")

	takeBatches(t, pipeline, 1)
	requireFault(t, pipeline.With(settings{"start_from": "earliest", "stop_at": s.MaxLSN()}), "dbo.t has an unfinished snapshot")
}

func TestStoredSnapshotIsReadable(t *testing.T) {
	t.Parallel()
	s := serverWith(t, harness.Function, "t")
	s.InsertRange("t", 1, 100, 100)
	pipeline := s.Pipeline(inChunksOfTen)
	takeBatches(t, pipeline, 2)

	var checkpoint struct {
		Tables []struct{ Snapshot json.RawMessage }
	}
	require.NoError(t, json.Unmarshal([]byte(stored(t, pipeline)), &checkpoint))
	assert.Regexp(t, `^{"began":"`+s.MaxLSN()+`","number":"\d+","epoch":0,"rows":20,"key":\["id"],"remaining":\[{"from":"21"}]}$`, string(checkpoint.Tables[0].Snapshot))
}
