// Package e2e tests the input as users run it: in real Benthos streams and in
// the real binary, through the real driver, against the stand-in or the server
// that MSSQL_TEST_DSN names.
package e2e

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/redpanda-data/benthos/v4/public/service"

	"github.com/benthosmssqlcdc/benthos-mssql-cdc/tests/harness"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/tests/standin"
)

func TestMain(m *testing.M) { harness.Main(m) }

type (
	settings = harness.Settings
	message  = harness.Message
)

const (
	idAndValue = "id int PRIMARY KEY, v varchar(20)"
	toStdout   = "output: {stdout: {}}"
)

// serverWith starts a server that has the given tables of idAndValue.
func serverWith(t *testing.T, path harness.Path, tables ...string) *harness.Server {
	t.Helper()
	return platformWith(t, standin.Options{}, path, tables...)
}

// serverHidingForks is serverWith on a platform where a restore can be seen only by the commits that it undoes.
func serverHidingForks(t *testing.T, path harness.Path, tables ...string) *harness.Server {
	t.Helper()
	return platformWith(t, standin.Options{RecoveryStatus: standin.RecoveryStatusRefused}, path, tables...)
}

func platformWith(t *testing.T, options standin.Options, path harness.Path, tables ...string) *harness.Server {
	t.Helper()
	s := harness.Start(t, options)
	for _, table := range tables {
		s.Table(path, table, idAndValue)
	}
	s.Capture()
	return s
}

func batchesOf(rows int) settings { return settings{"batch": settings{"rows": rows}} }

// inserts returns the briefs of inserts of the ids from first to last.
func inserts(first, last int) (briefs []string) {
	for id := first; id <= last; id++ {
		briefs = append(briefs, fmt.Sprint("insert ", id))
	}
	return briefs
}

// byPosition returns the messages in the order in which a consumer that sorts would apply them.
func byPosition(messages []message) []message {
	return slices.SortedStableFunc(slices.Values(messages), func(a, b message) int { return strings.Compare(a.Position, b.Position) })
}

// acceptThenHang takes n batches, and holds the next until the run is aborted.
// Its channel is closed when that one arrives.
func acceptThenHang(n int) (harness.Output, <-chan struct{}) {
	hanging := make(chan struct{})
	return func(ctx context.Context, _ []message, _ service.MessageBatch) error {
		if n--; n >= 0 {
			return nil
		}
		if n == -1 {
			close(hanging)
		}
		<-ctx.Done()
		return ctx.Err()
	}, hanging
}

// refuse rejects the batch that starts with a certain message.
func refuse(brief string) harness.Output {
	return func(_ context.Context, batch []message, _ service.MessageBatch) error {
		if batch[0].Brief() == brief {
			return errors.New("refused")
		}
		return nil
	}
}

func closed(signal <-chan struct{}) func() bool {
	return func() bool {
		select {
		case <-signal:
			return true
		default:
			return false
		}
	}
}

// takeBatches runs until n batches are acknowledged, and aborts with the next one in flight.
func takeBatches(t *testing.T, pipeline harness.Pipeline, n int) []message {
	t.Helper()
	output, hanging := acceptThenHang(n)
	run := pipeline.Start(output)
	harness.Eventually(t, "a batch to hang", closed(hanging))
	run.Abort()
	return run.Messages()
}
