package sqlserver

import (
	"context"
	"fmt"
	"time"

	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/retry"
)

// The capture job keeps its locks for a whole scan, which a large transaction can stretch to minutes. A request
// that simply waited would look like a dead connection. So each gives up in good time, and is sent again.

const (
	// blockedPause keeps a deadlock's victim from returning at once.
	blockedPause = 50 * time.Millisecond
	// blockedWarningInterval spaces the warnings of one long wait.
	blockedWarningInterval = time.Minute
	// unreportedPatiences is how many times its patience a request waits where there is no log to say so in.
	unreportedPatiences = 4
)

// preamble opens every request. Without XACT_ABORT, each statement behind one that timed out would wait as long again.
func (s *Server) preamble() string {
	return fmt.Sprintf("SET XACT_ABORT ON; SET LOCK_TIMEOUT %d;\n", (s.patience.base / 3).Milliseconds())
}

func always() bool { return true }

// repeatWhileBlocked sends a request until it is no longer Blocked, or until it has had effects that forbid a repeat.
func (s *Server) repeatWhileBlocked(ctx context.Context, repeatable func() bool, send func() error) error {
	for began := time.Now(); ; {
		err := send()
		if !Blocked(err) || !repeatable() {
			return err
		}
		waited := time.Since(began)
		switch {
		case s.Warnf == nil && waited >= unreportedPatiences*s.patience.base:
			return fmt.Errorf("%s: %w", explainWait(waited), err)
		case s.Warnf != nil && waited >= s.patience.base:
			s.warnOfWait(waited)
		}
		if err := retry.Sleep(ctx, blockedPause); err != nil {
			return err
		}
	}
}

// warnOfWait logs once for all the requests that wait.
func (s *Server) warnOfWait(waited time.Duration) {
	now, last := time.Now(), s.lastWaitWarning.Load()
	if last != nil && now.Sub(*last) < blockedWarningInterval {
		return
	}
	if s.lastWaitWarning.CompareAndSwap(last, &now) {
		s.Warnf("%s. Reading goes on when it ends; sys.dm_exec_requests shows the blocking session.", explainWait(waited))
	}
}

func explainWait(waited time.Duration) string {
	return fmt.Sprintf("A request has waited %s for a lock on the server, such as the capture job holds while it records a large transaction",
		waited.Round(time.Second))
}
