package e2e

import (
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/benthosmssqlcdc/benthos-mssql-cdc/tests/harness"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/tests/standin"
)

// fallSilentAtRow has the server hang in mid-result, once, until the test ends.
func fallSilentAtRow(t *testing.T, s *harness.Server, row int) (silent func() bool) {
	var hung atomic.Bool
	s.OnRead(func(read standin.Read) standin.Fault {
		if read.Row == row && hung.CompareAndSwap(false, true) {
			<-t.Context().Done()
		}
		return standin.Fault{}
	})
	return hung.Load
}

func TestSilentServerIsGivenUpOn(t *testing.T) {
	inEveryReading(t, func(t *testing.T, r reading) {
		s := serverWith(t, r.path, "t")
		s.InsertRange("t", 1, 1000, 1000)
		fallSilentAtRow(t, s, 400)

		run := s.Pipeline(r.settings()).With(settings{"connection_string": s.ReaderURL() + "&connection+timeout=1", "stop_at": "latest"}).Start(nil)
		assert.Len(t, harness.Replica{}.Apply(run.Finish()...), 1000)
		assert.Contains(t, run.Log(), "the server was silent for 1s")
	})
}

func TestShutdownDoesNotWaitForASilentServer(t *testing.T) {
	t.Parallel()
	s := serverWith(t, harness.ChangeTable, "t")
	s.InsertRange("t", 1, 1000, 1000)
	silent := fallSilentAtRow(t, s, 400)

	process := s.Pipeline(settings{"connection_string": s.ReaderURL() + "&connection+timeout=3600"}).Spawn(toStdout + "\nshutdown_timeout: 1h")
	harness.Eventually(t, "the server to hang", silent)
	process.Signal(syscall.SIGTERM)
	assert.Equal(t, 0, process.Wait())
}

func TestSlowQueryGetsThroughInTheEnd(t *testing.T) {
	t.Parallel()
	s := serverWith(t, harness.Function, "t")
	s.InsertRange("t", 1, 1, 1)
	s.OnRead(func(standin.Read) standin.Fault {
		time.Sleep(1300 * time.Millisecond)
		return standin.Fault{}
	})
	assert.Len(t, s.Pipeline(settings{"connection_string": s.ReaderURL() + "&connection+timeout=1"}).Drain(), 1)
}

func TestSlowPassWithoutAKeyGetsThroughInTheEnd(t *testing.T) {
	t.Parallel()
	s := harness.Start(t, standin.Options{})
	s.Table(harness.ChangeTable, "heap", "id int, v varchar(20)")
	s.InsertRange("heap", 1, 800, 800)
	s.OnRead(func(read standin.Read) standin.Fault {
		if read.Table == "heap" && read.Row == 700 {
			time.Sleep(1300 * time.Millisecond)
		}
		return standin.Fault{}
	})
	// It stalls for longer than any other request may.
	pipeline := s.Pipeline(batchesOf(50)).With(settings{"start_from": "snapshot", "connection_string": s.ReaderURL() + "&connection+timeout=1"})
	assert.Equal(t, 1, count(pipeline.Drain(), "snapshot_end"))
}

func TestFailoverIsRetriedInOrder(t *testing.T) {
	inEveryReading(t, func(t *testing.T, r reading) {
		s := serverWith(t, r.path, "t")
		run := s.Pipeline(r.settings()).Start(nil)
		run.AwaitStart()

		// While a database moves, logins fail in many ways, some of which are final at start.
		var want []string
		for i, number := range []int32{40613, 4060, 18456, 18401} {
			var refusals atomic.Int32
			s.OnLogin(func(login string) standin.Fault {
				if login == harness.Reader && refusals.Add(1) <= 2 {
					return standin.Fault{ErrorNumber: number, Message: "Not now."}
				}
				return standin.Fault{}
			})
			s.DropConnections()
			s.InsertRange("t", i, 1, 1)
			want = append(want, string(rune('0'+i)))
			assert.Equal(t, want, ids(run.Await(i+1)))
			assert.Greater(t, refusals.Load(), int32(2))
		}
	})
}

func TestTransientErrorsOutlastTheLimitOnOthers(t *testing.T) {
	t.Parallel()
	s := serverWith(t, harness.ChangeTable, "t")
	s.InsertRange("t", 1, 3, 1)
	transient := []int32{1205, 1222, 40501, 49918, 10928, 601}
	var reads atomic.Int32
	s.OnRead(func(standin.Read) standin.Fault {
		if n := int(reads.Add(1)); n <= len(transient) {
			return standin.Fault{ErrorNumber: transient[n-1], Message: "Try again."}
		}
		return standin.Fault{}
	})
	assert.Equal(t, inserts(1, 3), harness.Briefs(s.Pipeline(nil).Drain()))
}

func TestServerThatIsDownAtStartIsWaitedFor(t *testing.T) {
	t.Parallel()
	s := serverWith(t, harness.ChangeTable, "t")
	s.InsertRange("t", 1, 1, 1)
	var logins atomic.Int32
	s.OnLogin(func(string) standin.Fault {
		return []standin.Fault{{Disconnect: true}, {ErrorNumber: 40613, Message: "Not available."}, {}}[min(logins.Add(1), 3)-1]
	})
	assert.Len(t, s.Pipeline(nil).Drain(), 1)
}
