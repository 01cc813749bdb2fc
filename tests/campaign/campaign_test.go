package campaign

import (
	"flag"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"

	"github.com/benthosmssqlcdc/benthos-mssql-cdc/tests/binary"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/tests/servers"
)

// The quick set has 60 seeds for the witness, and four for each copy. Only a long run is sure to have every fault of a copy.
const quickSet, longRun = 84, 1000

var (
	first     = flag.Uint64("seed", 1, "the first seed")
	schedules = flag.Uint64("schedules", quickSet, "how many seeds to run")
	repeats   = flag.Int("repeat", 1, "how often to run each, since the timing differs")
	atOnce    = flag.Int("at-once", usualAtOnce(), "how many to run side by side; most of a schedule is waiting")
	release   = flag.String("release", "", "the last release's binary, from which some schedules then upgrade")
	into      = flag.String("into", "", "a regular expression: run only the seeds whose destination it matches")
)

// usualAtOnce keeps the readers from starving the servers, which all live in this process. The race detector makes both several times slower.
func usualAtOnce() int {
	if binary.RaceDetector {
		return 8
	}
	return 20
}

// destinationOf gives half of the seeds to the witness, whose checks are the finest.
func destinationOf(seed uint64) Destination {
	if (seed-1)%120 < 60 {
		return Witness
	}
	return Copies[seed%uint64(len(Copies))]
}

func TestCampaign(t *testing.T) {
	connect, err := binary.Build(t.TempDir())
	require.NoError(t, err)
	postgres := servers.NewPostgres(t)
	// Schedules create and drop databases all the time, and no fault of theirs is a crash of this server.
	postgres.Database(t).SetForAll("fsync", "off")
	world := World{Connect: connect, Release: *release, Postgres: postgres.DSN("postgres")}
	wanted, err := regexp.Compile(*into)
	require.NoError(t, err)

	var mu sync.Mutex
	total := Tally{}
	var running errgroup.Group
	running.SetLimit(*atOnce)
	for seed := *first; seed < *first+*schedules; seed++ {
		destination := destinationOf(seed)
		if !wanted.MatchString(string(destination)) {
			continue
		}
		for range *repeats {
			running.Go(func() error {
				tally, err := Run(world, destination, seed)
				mu.Lock()
				defer mu.Unlock()
				for name, count := range tally {
					total[name] += count
				}
				total["schedules"]++
				if err != nil {
					t.Errorf("seed %d failed: %v\nTo run it again: make soak SOAK_FLAGS='-seed %[1]d -schedules 1 -repeat 30'", seed, err)
				}
				return nil
			})
		}
	}
	require.NoError(t, running.Wait())
	for _, name := range slices.Sorted(maps.Keys(total)) {
		fmt.Printf("%9d  %s\n", total[name], name)
	}
	assert.Positive(t, total["schedules"])
	var expected []action
	if *schedules >= quickSet && *into == "" {
		expected = actions
		if *schedules >= longRun {
			expected = slices.Concat(actions, copyActions, postgresActions, cacheActions)
		}
	}
	for _, each := range expected {
		assert.Positive(t, total[each.name], "no schedule had: %s", each.name)
	}
}
