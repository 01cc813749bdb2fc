package stream

import (
	"io"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/batch"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/checkpoint"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/lsn"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/sqlserver"
)

func TestNetRangeGoesOutTableByTableBehindItsStoredBound(t *testing.T) {
	d := newDatabase(t, sqlserver.Net, sqlserver.Net, sqlserver.Net)
	first := d.begin()
	d.write(2, 1, "a", sqlserver.OpInsert)
	last := d.begin()
	d.write(0, 2, "a", sqlserver.OpDelete)
	d.write(2, 3, "a", sqlserver.OpAfterUpdate)

	s := d.open()
	next, err := NewNetRanges(s.config, 0, nil).Plan(t.Context(), first, last, false)
	require.NoError(t, err)
	assert.Equal(t, last.Next(), next)
	assert.Equal(t, "-2 +1 ~3", signsOf(s.messages))
	assert.Equal(t, "2027-01-02T09:00:01.000Z", s.messages[0].Commit.TimeText)
	assert.Equal(t, map[lsn.LSN]int{last: 0}, s.stored)
	assert.Zero(t, d.reads["t1"])
	assert.Equal(t, lsn.After(last), s.state.Tables[1].Position)
}

func TestNetRangesKeepTheirInterval(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		d := newDatabase(t, sqlserver.Net)
		s := d.open()
		ranges, from := NewNetRanges(s.config, time.Minute, nil), lsn.LSN{}.Next()
		plan := func(final bool) int {
			var err error
			from, err = ranges.Plan(t.Context(), from, d.head(), final)
			require.NoError(t, err)
			return len(s.messages)
		}
		commit := func() {
			d.begin()
			d.write(0, 1, "a", sqlserver.OpMerge)
		}
		d.begin()
		assert.Zero(t, plan(false))
		commit()
		assert.Equal(t, 1, plan(false), "a range without changes starts no interval")
		commit()
		time.Sleep(time.Minute - 1)
		assert.Equal(t, 1, plan(false))
		time.Sleep(time.Nanosecond)
		assert.Equal(t, 2, plan(false))
		commit()
		assert.Equal(t, 3, plan(true), "the end of a run does not wait")
	})
}

func TestOpenRangeIsRepeatedExactly(t *testing.T) {
	d := newDatabase(t, sqlserver.Net)
	var commits []lsn.LSN
	for id := range int64(4) {
		commits = append(commits, d.begin())
		d.write(0, id, "a", sqlserver.OpInsert)
	}
	s := d.open()
	_, err := NewNetRanges(s.config, time.Hour, commits[:3]).Plan(t.Context(), commits[1], commits[3], true)
	require.NoError(t, err)
	assert.Equal(t, map[lsn.LSN]int{commits[1]: 0, commits[2]: 1, commits[3]: 2}, s.stored)
}

func TestKeysThatCameAndWentAreAskedForWhileConsumersMayBeAhead(t *testing.T) {
	now := time.Date(2027, 1, 2, 9, 0, 0, 0, time.UTC)
	for name, c := range map[string]struct {
		entry checkpoint.Table
		want  bool
	}{
		"no snapshot":       {checkpoint.Table{Mark: checkpoint.Mark{Committed: now}}, false},
		"during a snapshot": {checkpoint.Table{Snapshot: &checkpoint.Snapshot{}}, true},
		"just after one":    {checkpoint.Table{Mark: checkpoint.Mark{Committed: now}, AheadUntil: now}, true},
		"well after one":    {checkpoint.Table{Mark: checkpoint.Mark{Committed: now.Add(time.Minute)}, AheadUntil: now}, false},
	} {
		d := newDatabase(t, sqlserver.Net)
		at := d.begin()
		d.write(0, 1, "a", sqlserver.OpInsert)
		_, err := NewNetRanges(d.open(c.entry).config, 0, nil).Plan(t.Context(), at, at, true)
		require.NoError(t, err)
		assert.Equal(t, []bool{c.want}, d.ghosts, name)
	}
}

func TestFailedNetReadLeavesItsRangeToBePlannedAgain(t *testing.T) {
	d := newDatabase(t, sqlserver.Net)
	at := d.begin()
	d.write(0, 1, "a", sqlserver.OpInsert)
	d.readErr = io.ErrUnexpectedEOF
	s := d.open()
	next, err := NewNetRanges(s.config, 0, nil).Plan(t.Context(), at, at, true)
	var failed *batch.ReadError
	require.ErrorAs(t, err, &failed)
	assert.Equal(t, at, next)
	require.NoError(t, s.batches.Flush(t.Context()))
	assert.Empty(t, s.messages)
}
