package timeline

import (
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

// The instants lie around a change of the clocks, if the zone has one ahead, since nothing else is hard.
func FuzzClockRecoversInstants(f *testing.F) {
	var zones []*time.Location
	for _, line := range strings.Split(strings.TrimSpace(windowsNames), "\n")[1:] {
		name, _, _ := strings.Cut(line, "\t")
		zone, err := LoadZone(name)
		require.NoError(f, err)
		f.Add(uint8(len(zones)), uint16(7100), int16(-1800), int16(1800))
		zones = append(zones, zone)
	}
	f.Fuzz(func(t *testing.T, place uint8, day uint16, earlier, later int16) {
		zone := zones[int(place)%len(zones)]
		// SQL Server has had CDC since 2008.
		around := time.Date(2008, 1, 1+int(day), 0, 0, 0, 0, zone)
		if _, change := around.ZoneBounds(); !change.IsZero() {
			around = change
		}
		clock := newClock(zone)
		for _, seconds := range []int16{earlier, later} {
			at := around.Add(time.Duration(seconds) * time.Second)
			first, second := clock.Instants(ReadingAt(at, zone))
			require.True(t, first.Equal(at) || second.Equal(at), "%s: got %s and %s for %s", zone, first, second, at)
			require.False(t, second.Before(first))
			for _, instant := range []time.Time{first, second} {
				require.Equal(t, at.Format(time.DateTime), instant.Format(time.DateTime))
				require.Equal(t, at.Format(time.DateTime), instant.In(zone).Format(time.DateTime))
			}
		}
	})
}
