package timeline

import (
	"time"

	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/stop"
)

// recent is how old the newest commit can be while capture keeps up, on a quiet database too.
const recent = 10 * time.Minute

// Clues are what there is to tell which zone the log's commit times are in.
// It is usually the zone that sessions see, but Azure SQL Database lets a database set that.
type Clues struct {
	// Configured is server_time_zone, or nil.
	Configured *time.Location
	// Named is the zone that the server names, or "" before SQL Server 2022.
	Named string
	// Proved is the zone that the log was seen to fit in an earlier session, although the sessions' did not.
	Proved string
	// Now is the server's clock, with the offset that a session sees.
	Now time.Time
	// Newest is the clock reading of the newest commit, or zero if there is none.
	Newest time.Time
}

// ChooseZone decides on the zone. Today's offset is not enough: a backlog can span a daylight-saving change.
func ChooseZone(clues Clues) (*time.Location, error) {
	zone := clues.Configured
	if zone == nil {
		var err error
		zone, err = LoadZone(clues.Named)
		if err != nil || clues.Named == "" {
			return nil, stop.Faultf("the server does not name its time zone (versions before 2022 cannot), so commit times cannot be turned into UTC. "+
				"Set server_time_zone to the IANA name of its zone, such as UTC or Europe/Rome. Its clock is now at UTC%s.", clues.Now.Format("-07:00"))
		}
	}
	sessions := clues.Now.Format("-07:00")
	switch {
	case SameOffset(clues.Now, zone) && clues.inFuture(zone) && clues.fits(time.UTC):
		return nil, stop.Faultf("the server's sessions are at UTC%s, but its log keeps commit times in UTC. Set server_time_zone to UTC.", sessions)
	case SameOffset(clues.Now, zone), zone.String() == clues.Proved:
		return zone, nil
	case clues.fits(zone) && !clues.fits(clues.Now.Location()):
		return zone, nil
	}
	return nil, stop.Faultf("the server's clock is at UTC%s, but %s is at UTC%s now. Set server_time_zone to the IANA name of the zone that the server runs in. "+
		"(If only its log is in %[2]s, a change captured in the last ten minutes proves that.)", sessions, zone, clues.Now.In(zone).Format("-07:00"))
}

// age is how old the newest commit is, if the log is in the zone.
func (c Clues) age(zone *time.Location) time.Duration { return ReadingAt(c.Now, zone).Sub(c.Newest) }

func (c Clues) inFuture(zone *time.Location) bool { return c.age(zone) < -jitter }

func (c Clues) fits(zone *time.Location) bool { return !c.inFuture(zone) && c.age(zone) < recent }

// SameOffset reports whether a zone has the offset that `now` comes with.
// A wrong zone fails this at the latest when its clocks and the server's change on different days.
func SameOffset(now time.Time, zone *time.Location) bool {
	_, offset := now.Zone()
	_, expected := now.In(zone).Zone()
	return offset == expected
}
