package command

import (
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/admin/verify"
)

func TestProgressBarKeepsToOneLineOfATerminal(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var out strings.Builder
		bar := progressBar{out: &out, isTerminal: true}
		bar.show(verify.Progress{Table: "dbo.t", Stage: "reading", Done: 1, Total: 4})
		bar.show(verify.Progress{Table: "dbo.t", Stage: "reading", Done: 2, Total: 4})
		time.Sleep(barInterval)
		// The total is the server's estimate, so it can be passed.
		bar.show(verify.Progress{Table: "dbo.t", Stage: "reading", Done: 5, Total: 4})
		bar.clear()
		assert.Equal(t, []string{
			"",
			"[######------------------]  25% dbo.t: reading",
			"[########################] 100% dbo.t: reading",
			"",
		}, strings.Split(out.String(), "\r\x1b[K"))
	})
}

func TestLongWaitIsMentionedOnceWithoutATerminal(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var out strings.Builder
		bar := newProgressBar(&out)
		bar.show(verify.Progress{Table: "dbo.t", Stage: "reading", Done: 1, Total: 4})
		for range 5 {
			bar.show(verify.Progress{Table: "dbo.t", Stage: "waiting for capture"})
			time.Sleep(quietWait)
		}
		assert.Equal(t, "dbo.t: waiting for capture.\n", out.String())
	})
}
