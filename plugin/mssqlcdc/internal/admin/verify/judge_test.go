package verify

import (
	"hash/maphash"
	"math/rand/v2"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/lsn"
)

// In these tests change number n is a transaction of its own, and the state n is the one behind it.

func commit(n int) lsn.LSN { return lsn.LSN{9: byte(n)} }

// version is a row with one column, or its delete for 0.
func version(value int) *record {
	if value == 0 {
		return &record{flags: removes}
	}
	return &record{sums: []byte{1, 0, 0, byte(value)}}
}

func changeTo(value, n int) *record {
	r := version(value)
	r.flags, r.position = r.flags|hasPosition, lsn.Position{LSN: commit(n), Step: 2}
	return r
}

// judgeKey takes a key's states, of which the scan has seen one, and what the copy holds.
func judgeKey(states []int, scanned, stored int, at moment) outcome {
	k := keyedRow{at: at}
	if stored != 0 {
		k.see(fromCopy, version(stored))
	}
	if states[scanned] != 0 {
		k.see(fromScan, version(states[scanned]))
	}
	for n := 1; n < len(states); n++ {
		k.see(fromChanges, changeTo(states[n], n))
	}
	return k.judge()
}

func TestKeyIsEqualExactlyIfTheCopyHasAStateThatIsDue(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 0))
	for range 20_000 {
		states := make([]int, 1+random.IntN(6))
		for i := range states {
			states[i] = random.IntN(4)
		}
		due := random.IntN(len(states))
		at := moment{applied: lsn.After(commit(due)), due: lsn.After(commit(due)), captured: true}
		scanned, stored := random.IntN(due+1), random.IntN(5)

		isRight := false
		for _, state := range states[due:] {
			isRight = isRight || state == stored
		}
		want := equal
		switch {
		case isRight:
		case stored == 0:
			want = missing
		case states[due] == 0:
			want = extra
		default:
			want = different
		}
		require.Equal(t, want, judgeKey(states, scanned, stored, at).verdict, "states %v, due %d, scanned %d, stored %d", states, due, scanned, stored)
	}
}

func TestKeyWhoseChangeIsOnItsWayIsNoDifference(t *testing.T) {
	lagging := moment{applied: lsn.After(commit(0)), due: lsn.After(commit(1)), captured: true}
	assert.Equal(t, behind, judgeKey([]int{1, 2}, 1, 1, lagging).verdict)

	// The scan has seen a change that capture has not.
	k := keyedRow{at: moment{applied: lsn.After(commit(1)), due: lsn.After(commit(1))}}
	k.see(fromCopy, version(1))
	k.see(fromScan, version(2))
	k.see(fromHistory, changeTo(1, 1))
	assert.Equal(t, outcome{verdict: different, expected: 1, stored: 1}, k.judge())

	k.see(fromHistory, changeTo(2, 1))
	assert.True(t, k.judge().proven, "its last change explains the source's row")
}

func TestCountIsNeverCalledWrongIfRightNorRightIfWrong(t *testing.T) {
	random := rand.New(rand.NewPCG(2, 0))
	verdicts := map[verdict]int{}
	for range 50_000 {
		// Each copy of the row is alive from one state to before another. The scan covers the states up to end, and comes to each copy at its own time.
		type life struct{ from, to int }
		changes, end := random.IntN(5), random.IntN(5)
		var lives []life
		var steps []int
		for range random.IntN(3) {
			lives = append(lives, life{0, 99})
		}
		for n := 1; n <= changes; n++ {
			if i := random.IntN(len(lives) + 1); i < len(lives) && lives[i].to == 99 {
				lives[i].to, steps = n, append(steps, 0)
			} else {
				lives, steps = append(lives, life{n, 99}), append(steps, 1)
			}
		}
		applied, damage := end+random.IntN(3), []int{0, 0, -1, 1}[random.IntN(4)]
		copies, read := damage, 0
		for _, l := range lives {
			if l.from <= applied && applied < l.to {
				copies++
			}
			if seen := random.IntN(end + 1); l.from <= seen && seen < l.to {
				read++
			}
		}
		if copies < 0 {
			continue
		}

		c := countedRow{at: moment{applied: lsn.After(commit(applied)), due: lsn.After(commit(applied)), captured: true}, seed: maphash.MakeSeed()}
		for range copies {
			c.see(fromCopy, &record{})
		}
		for range read {
			c.see(fromScan, &record{})
		}
		for i, step := range steps {
			r := changeTo(step, i+1)
			if i+1 > end {
				r.flags |= afterScan
			}
			c.see(fromChanges, r)
		}
		got := c.judge().verdict
		verdicts[got]++
		allowed := []verdict{map[int]verdict{-1: missing, 0: equal, 1: extra}[damage]}
		if min(changes, end) > 0 {
			allowed = append(allowed, unsure)
		}
		require.Contains(t, allowed, got, "lives %v, end %d, applied %d, damage %d", lives, end, applied, damage)
	}
	assert.Len(t, verdicts, 4)
}
