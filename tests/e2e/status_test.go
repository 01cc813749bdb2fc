package e2e

import (
	"fmt"
	"os"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/benthosmssqlcdc/benthos-mssql-cdc/tests/harness"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/tests/standin"
)

func TestStatusTellsWhereTheReaderIsAndWhatStoppedIt(t *testing.T) {
	t.Parallel()
	s := harness.Start(t, standin.Options{})
	s.Table(harness.Function, "t", "id int PRIMARY KEY, v int, twice AS v * 2, left_out int", "@captured_column_list = N'id, v, twice'")
	s.Capture()
	pipeline := s.Pipeline(nil)
	_, printed := commandOn(t, pipeline, "status")
	assert.Contains(t, printed, "No reader is running.\n")
	assert.Contains(t, printed, "dbo.t: CDC does not record the columns twice, left_out.")

	run := pipeline.Start(nil)
	host, err := os.Hostname()
	require.NoError(t, err)
	where := fmt.Sprintf("on %s as process %d", host, os.Getpid())
	harness.Eventually(t, "the reader's address", func() bool {
		_, printed = commandOn(t, pipeline, "status")
		return strings.Contains(printed, "A reader is running "+where)
	})
	assert.NotContains(t, printed, "last error")

	s.OnRead(func(read standin.Read) standin.Fault {
		if read.Instance == "dbo_t" {
			return standin.Fault{ErrorNumber: 8134, Message: "Divide by zero error encountered."}
		}
		return standin.Fault{}
	})
	s.Commit("INSERT t (id) VALUES (1)")
	run.Stopped()
	s.OnRead(func(standin.Read) standin.Fault { return standin.Fault{} })
	harness.Eventually(t, "the lock to be free", func() bool {
		_, printed = commandOn(t, pipeline, "status")
		return strings.Contains(printed, "No reader is running. The last one ran "+where)
	})
	assert.Regexp(t, `Its last error, at .*dbo\.t.*Msg 8134.*5 times in a row`, printed)
}

func TestStatusWatchShowsRates(t *testing.T) {
	t.Parallel()
	s := serverWith(t, harness.ChangeTable, "t")
	pipeline := s.Pipeline(nil)
	pipeline.Start(nil).AwaitStart()
	config := harness.WriteConfig(t, pipeline.YAML()+toStdout)
	forPeople, asJSON := harness.Connect(t, nil, "mssql-cdc", "status", "--watch", config), harness.Connect(t, nil, "mssql-cdc", "status", "--watch", "--json", config)
	awaitPrinted(t, forPeople, "ROWS/S")
	awaitPrinted(t, asJSON, `"alive":true`)

	s.InsertRange("t", 1, 1000, 100)
	harness.Eventually(t, "a rate", func() bool {
		return regexp.MustCompile(`(?m)^dbo\.t .*  [1-9][\d.,]*$`).MatchString(forPeople.Stdout.String()) &&
			regexp.MustCompile(`"rows_per_second":[1-9]`).MatchString(asJSON.Stdout.String())
	})
	forPeople.Signal(os.Interrupt)
	assert.Zero(t, forPeople.Wait())
}

func TestOnlyTablesWithChangesWaitingHaveALag(t *testing.T) {
	t.Parallel()
	s := serverWith(t, harness.Function, "quiet", "busy")
	s.InsertRange("busy", 1, 1, 1)
	s.AdvanceClock(time.Minute)
	_, address := spawnWithHTTP(t, s.Pipeline(nil), "output: {reject: down}")
	harness.Eventually(t, "the lag", func() bool {
		return fetchNumber(t, address, "/metrics", regexp.MustCompile(`mssql_cdc_table_lag_seconds{.*table="dbo.busy".*} (\d+)`)) >= 60
	})
	assert.Regexp(t, `mssql_cdc_table_lag_seconds{.*table="dbo.quiet".*} 0\n`, fetch(t, address, "/metrics"))
}
