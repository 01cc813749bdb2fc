package timeline

import (
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestEveryWindowsNameLoads(t *testing.T) {
	lines := strings.Split(strings.TrimSpace(windowsNames), "\n")[1:]
	require.NotEmpty(t, lines)
	for _, line := range lines {
		name, _, _ := strings.Cut(line, "\t")
		_, err := LoadZone(name)
		require.NoError(t, err)
	}
	for _, name := range []string{"Local", "Mars/Olympus", "+01:00"} {
		_, err := LoadZone(name)
		assert.Error(t, err, name)
	}
}

func TestClockRecoversInstantsThroughAYear(t *testing.T) {
	// Lord Howe moves its clocks by half an hour.
	for _, name := range []string{"UTC", "Europe/Rome", "America/New_York", "Australia/Lord_Howe", "Asia/Kolkata"} {
		zone, err := LoadZone(name)
		require.NoError(t, err)
		clock := newClock(zone)
		for at := time.Date(2026, 1, 1, 0, 0, 0, 0, time.UTC); at.Year() == 2026; at = at.Add(17 * time.Minute) {
			first, second := clock.Instants(ReadingAt(at, zone))
			if !first.Equal(at) && !second.Equal(at) || !ReadingAt(first, zone).Equal(ReadingAt(second, zone)) {
				t.Fatalf("%s: got %s and %s for %s", name, first, second, at)
			}
		}
	}
}
