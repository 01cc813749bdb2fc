// Package stored checks that what earlier releases stored still opens.
//
// Each file in testdata was written by a pipeline that had read the history which its test
// replays. Never edit one or make it again: users have such files. For a new form or
// shape, add a file, and if a test of an old one fails, mend the program.
package stored

import (
	"context"
	"database/sql"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/redpanda-data/benthos/v4/public/service"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/benthosmssqlcdc/benthos-mssql-cdc/tests/harness"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/tests/standin"
)

type settings = harness.Settings

// shape is one fixture.
type shape struct {
	settings settings
	// logZone is that of the log, if it is not the sessions'.
	logZone *time.Location
	// history is what the server had seen when the checkpoint was stored, and later is a transaction after that.
	history func(*harness.Server)
	later   string
	// next has the position, the brief and any "began" of each message that must follow.
	next []string
	// rising names the counters that a start raises, besides those that every start does.
	rising []string
}

func oneTransaction(s *harness.Server) {
	s.Commit("INSERT t VALUES (1, 'a'), (2, 'b'), (3, 'c'); INSERT u VALUES ('x', 1)")
}

var shapes = map[string]shape{
	"format1/streaming.json": {
		history: oneTransaction,
		later:   "UPDATE t SET v = 'z' WHERE id = 2; DELETE u",
		next: []string{
			`00000000002A000000200001000000020000002A00000018001D04 update 2`,
			`00000000002A000000200001000000030000002A00000018001F01 delete "x",1`,
		},
	},
	"format1/mid-transaction.json": {
		history: oneTransaction,
		later:   "DELETE t WHERE id = 1",
		next: []string{
			`00000000002A000000180019000000040000002A00000018001502 insert 3`,
			`00000000002A000000180019000000050000002A00000018001702 insert "x",1`,
			`00000000002A00000018001F000000020000002A00000018001D01 delete 1`,
		},
	},
	"format1/mid-transaction-by-function.json": {
		settings: settings{"read_from": "function"},
		history:  oneTransaction,
		later:    "DELETE t WHERE id = 1",
		next: []string{
			`00000000002A000000180019000000000000002A00000018001502 insert 3`,
			`00000000002A000000180019000000000000002A00000018001702 insert "x",1`,
			`00000000002A00000018001F000000000000002A00000018001D01 delete 1`,
		},
	},
	// The restore has raised the epoch, and on_gap has started the snapshot.
	"format1/mid-snapshot.json": {
		settings: settings{"capture_instances": []string{"dbo.u"}, "on_gap": "snapshot"},
		history: func(s *harness.Server) {
			beforeRestore(s)
			restore(s)
		},
		later: "DELETE u WHERE id = 1 AND region = 'x'",
		next: []string{
			`00010000002A000000200001000000020000002A00000018001F01 delete "x",1`,
			`00010000002A000000200001FFFFFFFF0000000000000000000001 read "x",3`,
			`00010000002A000000200001FFFFFFFF0000000000000000000001 read "x",4`,
			`00010000002A000000200001FFFFFFFF0000000000000000000001 read "y",1`,
			`00010000002A000000200001FFFFFFFFFFFFFFFFFFFFFFFFFFFFFF snapshot_end 00010000002A00000018001BFFFFFFFF0000000000000000000001`,
		},
	},
	// A writer's lock on the first row had the snapshot go on from the high end.
	"format1/mid-snapshot-around-a-lock.json": {
		settings: settings{"capture_instances": []string{"dbo.t"}, "start_from": "snapshot"},
		history:  oneTransaction,
		later:    "INSERT u VALUES ('y', 1)",
		next: []string{
			`00000000002A00000018001FFFFFFFFF0000000000000000000001 read 1`,
			`00000000002A00000018001FFFFFFFFFFFFFFFFFFFFFFFFFFFFFFF snapshot_end 00000000002A000000180019FFFFFFFF0000000000000000000001`,
		},
	},
	// A wider window would fold the insert of 1 and its delete into nothing.
	"format1/open-net-window.json": {
		settings: settings{"capture_instances": []string{"dbo.t"}, "mode": "net", "start_from": "snapshot"},
		history: func(s *harness.Server) {
			s.AdvanceClock(time.Minute)
			oneTransaction(s)
		},
		later: "DELETE t WHERE id = 1",
		next: []string{
			`00000000002A000000180019FFFFFFFE0000000000000000000002 insert 1`,
			`00000000002A000000180019FFFFFFFE0000000000000000000002 insert 2`,
			`00000000002A000000180019FFFFFFFE0000000000000000000002 insert 3`,
			`00000000002A00000018001FFFFFFFFE0000000000000000000001 delete 1`,
		},
	},
	// Both tables went into Postgres by a snapshot. Then t was reset to earliest, and u reloaded.
	"format2/receipts.json": {
		settings: settings{"start_from": "snapshot"},
		history:  oneTransaction,
		later:    "UPDATE t SET v = 'z' WHERE id = 2; DELETE u",
		next: []string{
			`00000000002A000000200001000000020000002A00000018001D04 update 2`,
			`00000000002A000000200001000000030000002A00000018001F01 delete "x",1`,
		},
	},
	// A second reload, whose condition picks no row, waits behind the first. Neither sweeps anything.
	"format2/mid-reload-of-some-rows.json": {
		settings: settings{"capture_instances": []string{"dbo.t"}},
		history:  oneTransaction,
		later:    "INSERT u VALUES ('y', 1)",
		next: []string{
			`00000000002A00000018001FFFFFFFFF000018F6E4EBF050449001 read 2`,
		},
	},
	// The new recovery fork is stored, but the gap's notice was never acknowledged.
	"format2/restored.json": {
		settings: settings{"capture_instances": []string{"dbo.u"}, "on_gap": "skip"},
		history: func(s *harness.Server) {
			beforeRestore(s)
			restore(s)
		},
		later: "DELETE u WHERE region = 'y'",
		next: []string{
			`00020000002A000000180005000000000000000000000000000000 gap`,
			`00020000002A00000018001B000000020000002A00000018001102 insert "x",1`,
			`00020000002A00000018001B000000030000002A00000018001302 insert "x",2`,
			`00020000002A00000018001B000000040000002A00000018001502 insert "x",3`,
			`00020000002A00000018001B000000050000002A00000018001702 insert "x",4`,
			`00020000002A00000018001B000000060000002A00000018001902 insert "y",1`,
			`00020000002A000000200001000000020000002A00000018001F01 delete "y",1`,
		},
		rising: []string{"epoch"},
	},
	// The table has moved on to a second instance, which has one more column. The sessions are in Rome, and the log in UTC.
	"format2/filtered-second-instance.json": {
		settings: settings{"capture_instances": []string{"dbo.t"}, "row_filters": settings{"dbo.t": "id < 3"}, "server_time_zone": "UTC"},
		logZone:  time.UTC,
		history: func(s *harness.Server) {
			oneTransaction(s)
			s.Exec("ALTER TABLE t ADD price decimal(9, 2)")
			s.Enable(harness.ChangeTable, "t", "dbo_t_2")
			s.Commit("UPDATE t SET price = 1 WHERE id = 1")
			s.AdvanceClock(time.Hour) // so that only the checkpoint proves the log's zone
		},
		later: "DELETE t WHERE id > 1",
		next: []string{
			`00000000002A000000200015000000030000002A00000020001101 delete 2`,
		},
	},
	// The transaction's begin notice has been sent, and does not come again.
	"format2/mid-announced-transaction.json": {
		settings: settings{"notices": []string{"transaction"}},
		history:  oneTransaction,
		later:    "DELETE t WHERE id = 1",
		next: []string{
			`00000000002A000000180019000000050000002A00000018001702 insert "x",1`,
			`00000000002A000000180019FFFFFFFFFFFFFFFFFFFFFFFFFFFFFF commit`,
			`00000000002A00000018001F000000000000000000000000000000 begin`,
			`00000000002A00000018001F000000020000002A00000018001D01 delete 1`,
			`00000000002A00000018001FFFFFFFFFFFFFFFFFFFFFFFFFFFFFFF commit`,
		},
	},
	// A destination has lost changes that cleanup has removed since, and the gap's notice was never acknowledged.
	"format2/went-back.json": {
		settings: settings{"capture_instances": []string{"dbo.t"}, "on_gap": "skip"},
		history: func(s *harness.Server) {
			oneTransaction(s)
			s.Commit("DELETE t WHERE id = 1")
			s.CleanUp("dbo_t", s.MaxLSN())
		},
		later: "DELETE t WHERE id = 2",
		next: []string{
			`00000000002A00000018001F000000000000000000000000000000 gap`,
			`00000000002A00000018001F000000020000002A00000018001D01 delete 1`,
			`00000000002A000000200005000000020000002A00000020000301 delete 2`,
		},
	},
	// The checkpoint knows how far the table's rows reach in a topic of two partitions.
	"format2/written-to-kafka.json": {
		settings: settings{"capture_instances": []string{"dbo.t"}},
		history:  oneTransaction,
		later:    "DELETE t WHERE id = 1",
		next:     []string{`00000000002A00000018001F000000020000002A00000018001D01 delete 1`},
	},
	// With so many tables, the entries are packed.
	"format2/many-tables.json": {
		history: func(s *harness.Server) {
			for i := range 40 {
				s.Table(harness.ChangeTable, fmt.Sprint("more", i), "id int PRIMARY KEY")
			}
			oneTransaction(s)
		},
		later: "INSERT more39 VALUES (7); DELETE t WHERE id = 1",
		next: []string{
			`00000000002A000000D00011000000020000002A000000D0000D02 insert 7`,
			`00000000002A000000D00011000000030000002A000000D0000F01 delete 1`,
		},
	},
}

func beforeRestore(s *harness.Server) {
	s.Commit("INSERT u VALUES ('x', 1), ('x', 2), ('x', 3), ('x', 4), ('y', 1)")
	s.Exec("BACKUP DATABASE shop TO DISK = 'shop'")
	s.Commit("DELETE u")
}

func restore(s *harness.Server) {
	s.Exec("USE master; RESTORE DATABASE shop FROM DISK = 'shop' WITH REPLACE")
	s.Reconnect()
}

// newServer starts every history alike, and so gets the LSNs and object ids that the fixtures have.
func newServer(t *testing.T) *harness.Server { return shape{}.newServer(t) }

func (each shape) newServer(t *testing.T) *harness.Server {
	rome, err := time.LoadLocation("Europe/Rome")
	require.NoError(t, err)
	s := harness.Start(t, standin.Options{TimeZone: rome, LogTimeZone: each.logZone})
	s.SetClock(time.Date(2027, 1, 2, 9, 0, 0, 0, rome))
	s.Table(harness.ChangeTable, "t", "id int PRIMARY KEY, v varchar(20)")
	s.Table(harness.ChangeTable, "u", "region char(1), id int, PRIMARY KEY (region, id)")
	s.Capture()
	return s
}

var (
	commitTime   = regexp.MustCompile(`("(0x\w+)"(?:,"commit_time"|],"last_window_time"):")[\d:.T-]+`)
	recoveryFork = regexp.MustCompile(`("recovery_fork":")[\w-]+`)
	createdTime  = regexp.MustCompile(`("instance":"(\w+)","instance_created":")[\d:.T-]+`)
)

// onClockOf replaces the clock readings and the recovery fork by which a checkpoint knows its database, since no replay gets the same.
func onClockOf(t *testing.T, s *harness.Server, checkpoint string) string {
	if packed := packedTables.FindStringSubmatch(checkpoint); packed != nil {
		checkpoint = strings.Replace(checkpoint, packed[1], pack(t, onClockOf(t, s, unpack(t, packed[1]))), 1)
	}
	replace := func(field *regexp.Regexp, layout, before, after string) {
		checkpoint = field.ReplaceAllStringFunc(checkpoint, func(text string) string {
			match := field.FindStringSubmatch(text)
			var reading time.Time
			err := s.Admin.QueryRow(before + match[2] + after).Scan(&reading)
			if errors.Is(err, sql.ErrNoRows) {
				return text // a restore has undone it
			}
			require.NoError(t, err)
			return match[1] + reading.Format(layout)
		})
	}
	replace(commitTime, "2006-01-02T15:04:05.999", "SELECT tran_end_time FROM cdc.lsn_time_mapping WHERE start_lsn = ", "")
	replace(createdTime, "2006-01-02T15:04:05.000", "SELECT create_date FROM cdc.change_tables WHERE capture_instance = '", "'")
	var fork string
	require.NoError(t, s.Admin.QueryRow("SELECT CAST(recovery_fork_guid AS nvarchar(36)) FROM sys.database_recovery_status WHERE database_id = DB_ID()").Scan(&fork))
	return recoveryFork.ReplaceAllString(checkpoint, "${1}"+fork)
}

func fixture(t *testing.T, name string) string {
	raw, err := os.ReadFile(filepath.Join("testdata", name))
	require.NoError(t, err)
	return string(raw)
}

// pipelineAt returns one whose cache holds the checkpoint under one of its two keys.
func (each shape) pipelineAt(t *testing.T, s *harness.Server, key, checkpoint string) harness.Pipeline {
	pipeline := s.Pipeline(each.settings)
	require.NoError(t, os.WriteFile(filepath.Join(pipeline.StateDir, key), []byte(checkpoint), 0o600))
	return pipeline
}

func inEachShape(t *testing.T, test func(t *testing.T, each shape, s *harness.Server, checkpoint string)) {
	t.Parallel()
	paths, err := filepath.Glob("testdata/*/*.json")
	require.NoError(t, err)
	require.Len(t, paths, len(shapes))
	for name, each := range shapes {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := each.newServer(t)
			each.history(s)
			test(t, each, s, onClockOf(t, s, fixture(t, name)))
		})
	}
}

func TestPipelineGoesOnWithTheRightMessages(t *testing.T) {
	inEachShape(t, func(t *testing.T, each shape, s *harness.Server, checkpoint string) {
		s.Commit(each.later)
		var got []string
		for _, message := range each.pipelineAt(t, s, "mssql_cdc", checkpoint).Drain() {
			got = append(got, strings.TrimSpace(message.Position+" "+message.Brief()+" "+message.Began))
		}
		assert.Equal(t, each.next, got)
	})
}

// A pipeline that delivers nothing stores what it has read, so a field that it does not know would be missing.
func TestEveryFieldSurvives(t *testing.T) {
	inEachShape(t, func(t *testing.T, each shape, s *harness.Server, checkpoint string) {
		s.AdvanceClock(-time.Hour) // so that only the stored tenure can raise the next
		pipeline := each.pipelineAt(t, s, "mssql_cdc.copy", checkpoint)
		run := pipeline.Start(func(ctx context.Context, _ []harness.Message, _ service.MessageBatch) error {
			<-ctx.Done()
			return ctx.Err()
		})
		run.AwaitStart()
		run.Abort()
		rewritten, err := os.ReadFile(filepath.Join(pipeline.StateDir, "mssql_cdc"))
		require.NoError(t, err)

		var old, fresh map[string]any
		require.NoError(t, json.Unmarshal([]byte(withPlainTables(t, checkpoint)), &old))
		require.NoError(t, json.Unmarshal([]byte(withPlainTables(t, string(rewritten))), &fresh))
		for _, counter := range append([]string{"sequence", "tenure"}, each.rising...) {
			assert.Greater(t, fresh[counter], old[counter], counter)
			delete(old, counter)
		}
		delete(old, "version")
		assertHolds(t, fresh, old)
	})
}

// assertHolds checks that each field of `old`, at any depth, has the same value in `fresh`.
func assertHolds(t *testing.T, fresh, old any) {
	switch old := old.(type) {
	case map[string]any:
		require.IsType(t, old, fresh)
		for name, value := range old {
			assertHolds(t, fresh.(map[string]any)[name], value)
		}
	case []any:
		require.Len(t, fresh, len(old))
		for i, value := range old {
			assertHolds(t, fresh.([]any)[i], value)
		}
	default:
		assert.Equal(t, old, fresh)
	}
}
