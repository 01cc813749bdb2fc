package timeline

import (
	_ "embed" // for the table of Windows names
	"fmt"
	"strings"
	"time"
	_ "time/tzdata" // Windows and small containers have no zone files
)

//go:embed windows.tsv
var windowsNames string

// LoadZone finds a zone by its IANA name, or by the Windows name that SQL Server uses.
func LoadZone(name string) (*time.Location, error) {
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

// ReadingAt returns what a clock in the zone shows at t, labelled UTC as the driver labels a datetime.
func ReadingAt(t time.Time, zone *time.Location) time.Time {
	_, offset := t.In(zone).Zone()
	return t.Add(time.Duration(offset) * time.Second).UTC()
}

// LatestInstant returns the later of the instants that a clock reading can mean.
func LatestInstant(reading time.Time, zone *time.Location) time.Time {
	_, second := newClock(zone).Instants(reading)
	return second
}

// jitter is how far commit times may run backwards without the clock having been put back.
const jitter = time.Minute

// clock converts readings. It is not safe for concurrent use.
type clock struct {
	zone *time.Location
	// before and after are the offsets around the hour of the last reading.
	hour          int64
	before, after offset
}

type offset struct {
	seconds  int
	location *time.Location
}

// newClock returns a clock for a server in the zone.
func newClock(zone *time.Location) *clock { return &clock{zone: zone} }

// Instants returns the two instants that a reading can mean, which are equal
// except in the hour that is read twice when the clocks go back.
// Each is in the offset that makes it show the reading.
func (c *clock) Instants(reading time.Time) (first, second time.Time) {
	if hour := reading.Unix() / 3600; hour != c.hour || c.before.location == nil {
		c.hour, c.before, c.after = hour, c.offsetAt(reading.Add(-24*time.Hour)), c.offsetAt(reading.Add(24*time.Hour))
	}
	first = c.before.apply(reading)
	if c.before.seconds == c.after.seconds {
		return first, first
	}
	second = c.after.apply(reading)
	switch {
	case !ReadingAt(second, c.zone).Equal(reading):
		return first, first
	case !ReadingAt(first, c.zone).Equal(reading):
		return second, second
	}
	return first, second
}

func (c *clock) offsetAt(t time.Time) offset {
	_, seconds := t.In(c.zone).Zone()
	return offset{seconds, time.FixedZone("", seconds)}
}

func (o offset) apply(reading time.Time) time.Time {
	return reading.Add(-time.Duration(o.seconds) * time.Second).In(o.location)
}
