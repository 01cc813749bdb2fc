package stream

import (
	"slices"
	"sync/atomic"
	"time"

	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/checkpoint"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/format"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/lsn"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/sqlserver"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/window"
)

// A span holds enough for each busy table to repay its request, within bounds that keep memory flat.
const (
	tableShareBytes  = 96 << 10
	leastPageBytes   = 32 << 10
	minSpanBytes     = 2 << 20
	maxSpanBytes     = 16 << 20
	firstSpanCommits = 4
	maxSpanCommits   = 16384
	// smallPageBytes is where a page costs less than its round trip.
	smallPageBytes = 256 << 10
	// aheadBytes is for all the spans that are being read or wait to be merged, unless there are many connections to keep busy.
	aheadBytes = 2 * maxSpanBytes
)

// span is a run of commits. Spans do not depend on each other, so several are
// read at once, even of a single table.
type span struct {
	to      lsn.LSN
	commits []window.Point
	cursors []*cursor
	// unfinished counts the cursors that have more to fetch. They share the span's memory.
	unfinished atomic.Int64
	// end is where every table stands once the span is merged.
	end      checkpoint.Mark
	caughtUp bool
}

// index returns the place of the first commit at or after an LSN.
func (s *span) index(at lsn.LSN) int {
	i, _ := slices.BinarySearchFunc(s.commits, at, func(commit window.Point, at lsn.LSN) int { return commit.LSN.Compare(at) })
	return i
}

// times returns the commit times for one read. Where one table is busy, each commit follows the last, and needs no search.
func (s *span) times() format.TimeOf {
	i := 0
	isAt := func(at lsn.LSN) bool { return i < len(s.commits) && s.commits[i].LSN == at }
	return func(row *sqlserver.Row) (time.Time, error) {
		at := row.Position.LSN
		i++
		if !isAt(at) {
			i = s.index(at)
		}
		if !isAt(at) {
			return time.Time{}, nil
		}
		return s.commits[i].Time, nil
	}
}

// spanBytes is what a span of so many busy tables is meant to give.
func spanBytes(tables int) int { return min(max(tables*tableShareBytes, minSpanBytes), maxSpanBytes) }

// pageBytes is one cursor's part of the span's memory. It has room to spare, so that a table's share usually fits one page.
func (s *span) pageBytes() int {
	target := spanBytes(len(s.cursors))
	return max((target+max(target/3, minSpanBytes))/int(s.unfinished.Load()), leastPageBytes)
}

// resize sets the length of later spans from the bytes that this one gave.
func (s *span) resize(commits *atomic.Int64, bytes int) {
	had, target := int64(len(s.commits)), spanBytes(len(s.cursors))
	if !s.caughtUp || bytes > target {
		commits.Store(max(1, min(had*int64(target)/int64(bytes+1), 8*had, maxSpanCommits)))
	}
}
