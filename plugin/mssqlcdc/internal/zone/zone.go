// Package zone turns readings of the server's local clock into true instants.
package zone

import (
	_ "embed" // for the table of Windows names
	"fmt"
	"strings"
	"time"
	_ "time/tzdata" // Windows and small containers have no zone files
)

//go:embed windows.tsv
var windowsNames string

// Load finds a zone by its IANA name, or by the Windows name that SQL Server uses.
func Load(name string) (*time.Location, error) {
	for line := range strings.Lines(windowsNames) {
		if windows, iana, ok := strings.Cut(strings.TrimSpace(line), "\t"); ok && (strings.EqualFold(windows, name) || strings.EqualFold(iana, name)) {
			return time.LoadLocation(iana)
		}
	}
	location, err := time.LoadLocation(name)
	// "Local" is this machine's zone, which says nothing about the server's.
	if err != nil || location == time.Local {
		return nil, fmt.Errorf("%q is not a time zone name such as Europe/Rome or UTC", name)
	}
	return location, nil
}

// Reading returns what a clock in the zone shows at t, labelled UTC as the driver labels a datetime.
func Reading(t time.Time, zone *time.Location) time.Time {
	_, offset := t.In(zone).Zone()
	return t.Add(time.Duration(offset) * time.Second).UTC()
}

// Jitter is how far commit times may run backwards without the clock having been put back.
const Jitter = time.Minute

// Clock converts readings. It is not safe for concurrent use.
type Clock struct {
	zone *time.Location
	// before and after are the offsets around the hour of the last reading.
	hour          int64
	before, after offset
}

type offset struct {
	seconds  int
	location *time.Location
}

// NewClock returns a Clock for a server in the zone.
func NewClock(zone *time.Location) *Clock { return &Clock{zone: zone} }

// Instants returns the two instants that a reading can mean, which are equal
// except in the hour that is read twice when the clocks go back.
// Each is in the offset that makes it show the reading.
func (c *Clock) Instants(reading time.Time) (first, second time.Time) {
	if hour := reading.Unix() / 3600; hour != c.hour || c.before.location == nil {
		c.hour, c.before, c.after = hour, c.offsetAt(reading.Add(-24*time.Hour)), c.offsetAt(reading.Add(24*time.Hour))
	}
	first = c.before.apply(reading)
	if c.before.seconds == c.after.seconds {
		return first, first
	}
	second = c.after.apply(reading)
	switch {
	case !Reading(second, c.zone).Equal(reading):
		return first, first
	case !Reading(first, c.zone).Equal(reading):
		return second, second
	}
	return first, second
}

func (c *Clock) offsetAt(t time.Time) offset {
	_, seconds := t.In(c.zone).Zone()
	return offset{seconds, time.FixedZone("", seconds)}
}

func (o offset) apply(reading time.Time) time.Time {
	return reading.Add(-time.Duration(o.seconds) * time.Second).In(o.location)
}
