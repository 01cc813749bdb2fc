package timeline

import (
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/checkpoint"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/fake"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/lsn"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/sqlserver"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/stop"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/window"
)

// autumn is when Rome's clocks go back from 03:00 to 02:00.
var autumn = time.Date(2027, 10, 31, 1, 0, 0, 0, time.UTC)

func zoneOf(t *testing.T, name string) *time.Location {
	zone, err := LoadZone(name)
	require.NoError(t, err)
	return zone
}

func historyOf(zone *time.Location, instants ...time.Time) (history fake.History) {
	for i, instant := range instants {
		history = append(history, sqlserver.Commit{LSN: fake.LSN(10 * (i + 1)), Clock: ReadingAt(instant, zone)})
	}
	return history
}

func TestCommitsAroundARepeatedHourGetTheirTrueTimesInAnyOrder(t *testing.T) {
	rome := zoneOf(t, "Europe/Rome")
	for seed := range uint64(100) {
		random := rand.New(rand.NewPCG(seed, 0))
		// Cleanup may have left a history that begins inside either pass. Capture writes at least every five minutes.
		var instants []time.Time
		for at := autumn.Add(time.Duration(random.IntN(200)-150) * time.Minute); at.Before(autumn.Add(2 * time.Hour)); {
			instants, at = append(instants, at), at.Add(time.Duration(1+random.IntN(300))*time.Second)
		}
		history := historyOf(rome, instants...)
		commits := New(history, rome, autumn.Add(3*time.Hour))
		for _, i := range random.Perm(len(history)) {
			point, err := commits.Point(t.Context(), history[i])
			require.NoError(t, err)
			require.Equal(t, instants[i], point.Time.UTC(), "seed %d", seed)

			first, err := commits.FirstFrom(t.Context(), instants[i].Add(-time.Millisecond), lsn.Last)
			require.NoError(t, err)
			require.Equal(t, point, first, "seed %d", seed)
		}
	}
}

func TestSearchGoesOnBeyondOnePage(t *testing.T) {
	instants := append(slices.Repeat([]time.Time{autumn}, pageCommits+1), autumn.Add(time.Second))
	history := historyOf(time.UTC, instants...)
	commits := New(history, time.UTC, autumn)
	first, err := commits.FirstFrom(t.Context(), autumn.Add(time.Millisecond), lsn.Last)
	require.NoError(t, err)
	assert.Equal(t, history[pageCommits+1].LSN, first.LSN)

	first, err = commits.FirstFrom(t.Context(), autumn.Add(time.Millisecond), history[pageCommits].LSN)
	require.NoError(t, err)
	assert.Zero(t, first)
}

func TestOnlyAnLSNThatNamesACommitHasATime(t *testing.T) {
	found, err := New(historyOf(time.UTC, autumn), time.UTC, autumn).UpTo(t.Context(), fake.LSN(15), fake.LSN(10), fake.LSN(5), fake.LSN(10))
	require.NoError(t, err)
	assert.Equal(t, autumn, found.At(fake.LSN(10)).Time.UTC())
	assert.Equal(t, window.Point{LSN: fake.LSN(15)}, found.At(fake.LSN(15)))
	assert.Equal(t, fake.LSN(10), found[fake.LSN(15)].LSN)
	assert.Zero(t, found[fake.LSN(5)])
}

func TestLagIsTheAgeOfTheFirstCommitNotDelivered(t *testing.T) {
	now := autumn.Add(5 * time.Hour)
	commits := New(historyOf(time.UTC, autumn, autumn.Add(time.Hour), autumn.Add(3*time.Hour)), time.UTC, now)
	head, err := commits.Head(t.Context())
	require.NoError(t, err)
	for _, c := range []struct {
		mark      checkpoint.Mark
		lag, left time.Duration
	}{
		{checkpoint.Mark{Position: lsn.Before(fake.LSN(10))}, 5 * time.Hour, 7 * time.Hour},
		{checkpoint.Mark{Position: lsn.After(fake.LSN(10)), Committed: autumn}, 4 * time.Hour, 7 * time.Hour},
		{checkpoint.After(head), 0, 10 * time.Hour},
	} {
		age, err := commits.Age(t.Context(), c.mark, window.Health{Now: now, Newest: head}, 10*time.Hour)
		require.NoError(t, err)
		assert.Equal(t, []time.Duration{c.lag, c.left}, []time.Duration{age.Lag, age.Left})
	}
}

func TestZoneMustFitTheSessionsOrTheLog(t *testing.T) {
	now := time.Date(2027, 1, 2, 12, 0, 0, 0, time.UTC)
	rome, newYork := zoneOf(t, "Europe/Rome"), zoneOf(t, "America/New_York")
	for name, c := range map[string]struct {
		clues      Clues
		zone, says string
	}{
		"named by the server":       {clues: Clues{Named: "W. Europe Standard Time", Now: now.In(rome)}, zone: "Europe/Berlin"},
		"configured":                {clues: Clues{Configured: rome, Named: "UTC", Now: now.In(rome)}, zone: "Europe/Rome"},
		"unknown":                   {clues: Clues{Now: now.In(rome)}, says: "Its clock is now at UTC+01:00"},
		"wrong":                     {clues: Clues{Configured: time.UTC, Now: now.In(rome), Newest: ReadingAt(now, rome)}, says: "but UTC is at UTC+00:00"},
		"only the log's":            {clues: Clues{Configured: time.UTC, Now: now.In(rome), Newest: now}, zone: "UTC"},
		"only the log's, unproved":  {clues: Clues{Configured: time.UTC, Now: now.In(rome), Newest: now.Add(-time.Hour)}, says: "last ten minutes"},
		"only the log's, as before": {clues: Clues{Configured: time.UTC, Proved: "UTC", Now: now.In(rome), Newest: now.Add(-time.Hour)}, zone: "UTC"},
		"commits in the future":     {clues: Clues{Configured: newYork, Now: now.In(newYork), Newest: now}, says: "Set server_time_zone to UTC"},
	} {
		t.Run(name, func(t *testing.T) {
			zone, err := ChooseZone(c.clues)
			if c.says != "" {
				require.ErrorContains(t, err, c.says)
				assert.True(t, stop.Is(err))
				return
			}
			require.NoError(t, err)
			assert.Equal(t, c.zone, zone.String())
		})
	}
}
