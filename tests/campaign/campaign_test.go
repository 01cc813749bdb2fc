package campaign

import (
	"flag"
	"fmt"
	"maps"
	"slices"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"

	"github.com/benthosmssqlcdc/benthos-mssql-cdc/tests/binary"
)

const quickSet = 60

var (
	first     = flag.Uint64("seed", 1, "the first seed")
	schedules = flag.Uint64("schedules", quickSet, "how many seeds to run")
	repeats   = flag.Int("repeat", 1, "how often to run each, since the timing differs")
	atOnce    = flag.Int("at-once", 30, "how many to run side by side; most of a schedule is waiting")
)

func TestCampaign(t *testing.T) {
	connect, err := binary.Build(t.TempDir())
	require.NoError(t, err)

	var mu sync.Mutex
	total := Tally{}
	var running errgroup.Group
	running.SetLimit(*atOnce)
	for seed := *first; seed < *first+*schedules; seed++ {
		for range *repeats {
			running.Go(func() error {
				tally, err := Run(connect, seed)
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
	if *schedules >= quickSet {
		for _, each := range actions {
			assert.Positive(t, total[each.name], "no schedule had: %s", each.name)
		}
	}
}
