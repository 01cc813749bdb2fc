// Package window decides whether the changes that a reader needs are still on
// the server. It does no I/O.
package window

import (
	"errors"
	"fmt"
	"time"

	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/lsn"
)

// ErrMoved tells that a range is not, or no longer, inside the window. Judge
// finds out why.
var ErrMoved = errors.New("the validity window does not cover the range being read")

// CheckMin returns ErrMoved unless an instance whose min LSN is minLSN still
// holds everything from `from` on. Cleanup raises the min before it deletes, so
// a min read after some rows proves that they were whole.
func CheckMin(instance string, from, minLSN lsn.LSN) error {
	switch {
	case minLSN.IsZero():
		return fmt.Errorf("%s: %w: the server gives no min LSN", instance, ErrMoved)
	case from.Less(minLSN):
		return fmt.Errorf("%s: %w: it starts at %s, above %s", instance, ErrMoved, minLSN, from)
	}
	return nil
}

// CheckMax returns ErrMoved unless capture has reached `to` on this server. A
// replica that is behind answers with fewer rows and no error.
func CheckMax(to, maxLSN lsn.LSN) error {
	if maxLSN.Less(to) {
		return fmt.Errorf("%w: it ends at %s, below %s", ErrMoved, maxLSN, to)
	}
	return nil
}

// Point is an LSN with its commit time, in the server's offset. The time is zero if unknown.
type Point struct {
	LSN  lsn.LSN   `json:"lsn"`
	Time time.Time `json:"time,omitzero"`
}

func (p Point) String() string {
	if p.Time.IsZero() {
		return p.LSN.String()
	}
	return fmt.Sprintf("%s (%s UTC)", p.LSN, p.Time.UTC().Format(time.DateTime))
}

// Verdict says how a checkpoint stands to the server.
type Verdict int

// The verdicts. Expired, Recreated and Rewritten are gaps.
const (
	Intact Verdict = iota
	ReplicaBehind
	Expired
	Recreated
	Rewritten
)

func (v Verdict) String() string {
	return [...]string{"intact", "replica_behind", "expired", "recreated", "rewritten"}[v]
}

// Lineage compares the instance on the server with the one that the checkpoint was read from.
type Lineage int

// The lineages.
const (
	SameInstance Lineage = iota
	// Successor is another instance of the same table.
	Successor
	// Namesake has the old instance's or table's name, but is a new object.
	Namesake
)

// Facts is all that a verdict on one table rests on.
type Facts struct {
	Instance string
	Lineage  Lineage
	// Checkpoint is the table's position, and Committed the commit time that was stored with it, if any.
	Checkpoint lsn.Position
	Committed  time.Time
	// Mapped is what the server's clock read at that LSN according to the server now, or zero if it has no such commit.
	Mapped   time.Time
	Min, Max Point
	ReadOnly bool
	// Restored tells that the database has had a new recovery fork since the checkpoint.
	Restored bool
	// WentBack names the destination that the checkpoint has gone back with, if any.
	WentBack string
}

// Judge gives the verdict.
func (f Facts) Judge() Verdict {
	removed := f.Checkpoint.Needs().Less(f.Min.LSN)
	switch {
	case f.ReadOnly && f.beyondMax():
		return ReplicaBehind
	case f.Restored, f.commitIsGone():
		return Rewritten
	case f.Lineage == Namesake, f.Lineage == Successor && removed:
		return Recreated
	case removed:
		return Expired
	}
	return Intact
}

// beyondMax is false for a position that is no commit, such as the start of an instance that capture has not reached.
func (f Facts) beyondMax() bool { return !f.Committed.IsZero() && f.Max.LSN.Less(f.Checkpoint.LSN) }

// commitIsGone shows a restore also where the server hides its recovery fork: LSNs are used again, but at other times.
func (f Facts) commitIsGone() bool {
	switch {
	case f.Committed.IsZero():
		return false
	case f.beyondMax():
		return true
	case f.Mapped.IsZero():
		return !f.Checkpoint.LSN.Less(f.Min.LSN) // below the min, cleanup has removed it
	}
	return !sameClockReading(f.Mapped, f.Committed)
}

// sameClockReading ignores the zones, so that correcting server_time_zone does not look like a restore.
func sameClockReading(a, b time.Time) bool {
	const reading = "2006-01-02T15:04:05.000"
	return a.Format(reading) == b.Format(reading)
}

// Explain says what the verdict means, without the remedy.
func (f Facts) Explain() string {
	at := Point{f.Checkpoint.LSN, f.Committed}
	lost := fmt.Sprintf("%s: changes may be lost. The checkpoint is at %s, but", f.Instance, at)
	switch {
	case f.WentBack != "" && at.LSN == lsn.First:
		lost = fmt.Sprintf("%s: changes are lost. The destination %s has gone back to before its first receipt, and", f.Instance, f.WentBack)
	case f.WentBack != "":
		lost = fmt.Sprintf("%s: changes are lost. The destination %s has gone back to %s, but", f.Instance, f.WentBack, at)
	}
	switch f.Judge() {
	case ReplicaBehind:
		return fmt.Sprintf("%s: this read-only replica has changes up to %s and is behind the checkpoint at %s.", f.Instance, f.Max, at)
	case Expired:
		return fmt.Sprintf("%s cleanup has removed changes below %s.", lost, f.Min)
	case Recreated:
		return fmt.Sprintf("%s the capture instance that it was read from is gone, and the one created since starts at %s.", lost, f.Min)
	case Rewritten:
		if !f.commitIsGone() {
			return lost + " the database has a new recovery fork since: it was restored or forced to fail over, and rows already sent may have been undone."
		}
		return fmt.Sprintf("%s that commit is not in the database's history, which now ends at %s: "+
			"the database was restored or replaced, and changes already sent may have been undone.", lost, f.Max)
	}
	return fmt.Sprintf("%s: the checkpoint at %s is inside the window.", f.Instance, at)
}

// Remedy says what to do about a gap.
func (f Facts) Remedy() string {
	const choices = "Set on_gap: snapshot to reload the table, or on_gap: skip to go on without them."
	if f.Judge() == Expired {
		return choices + " sys.sp_cdc_change_job sets a longer retention."
	}
	return choices
}
