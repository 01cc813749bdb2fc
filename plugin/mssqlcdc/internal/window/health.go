package window

import (
	"fmt"
	"time"
)

// stallAge is twice the interval at which a running capture job records a commit even when nothing changes.
const stallAge = 10 * time.Minute

// Health is how capture and cleanup stand at one moment.
type Health struct {
	Now time.Time
	// Newest is the last commit captured, and zero if capture has never run.
	Newest Point
	// Since is when capture last showed life: the time of Newest, or else the first instance's creation.
	Since time.Time
	// MayBeSilent tells that this platform is not known to record a commit while nothing changes.
	// There, a quiet database looks like a stalled capture job.
	MayBeSilent bool
}

// CaptureAge is how far capture is behind the server's clock.
func (h Health) CaptureAge() time.Duration { return max(0, h.Now.Sub(h.Since)) }

// Silent reports whether capture has shown no life for long. It takes no special right to see.
func (h Health) Silent() bool { return h.CaptureAge() > stallAge }

// Stalled reports whether that proves that the capture job has stopped or fallen far behind.
func (h Health) Stalled() bool { return h.Silent() && !h.MayBeSilent }

// ExplainStall gives the cause and the remedy.
func (h Health) ExplainStall() string {
	const remedy = "Check that SQL Server Agent is running, start the job with EXEC sys.sp_cdc_start_job, and see sys.dm_cdc_errors."
	age := h.CaptureAge().Round(time.Second)
	if h.MayBeSilent {
		return fmt.Sprintf("nothing has been captured for %s. On this platform a quiet database can look like that. "+
			"If tables have changed since, capture has stalled: see sys.dm_cdc_log_scan_sessions and sys.dm_cdc_errors.", age)
	}
	if h.Newest.LSN.IsZero() {
		return fmt.Sprintf("the capture job has never run, although CDC was enabled %s ago. %s", age, remedy)
	}
	return fmt.Sprintf("the capture job has stalled or is far behind: the newest captured commit, %s, is %s old. "+
		"No change is lost while it waits in the transaction log. %s", h.Newest, age, remedy)
}

// TimeToExpiry is how long until cleanup may pass a commit. Cleanup counts back from the newest commit, not from now.
func (h Health) TimeToExpiry(committed time.Time, retention time.Duration) time.Duration {
	return retention - h.Newest.Time.Sub(committed)
}

// NearsExpiry leaves a third of the retention, by default a day, to act in.
func NearsExpiry(left, retention time.Duration) bool { return left < retention/3 }
