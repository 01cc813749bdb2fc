package monitor

import (
	"context"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/fake"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/resume"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/sqlserver"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/timeline"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/window"
)

// alteredServer counts the looks at a table that was altered at a time.
type alteredServer struct {
	Server
	at    time.Time
	looks int
	err   error
}

func (s *alteredServer) AlteredSince(_ context.Context, since time.Time) (map[int64]time.Time, error) {
	if s.at.Before(since) {
		return map[int64]time.Time{}, nil
	}
	return map[int64]time.Time{0: s.at}, nil
}

func (s *alteredServer) CheckShape(context.Context, *sqlserver.Source) error {
	s.looks++
	return s.err
}

func TestAlteredTableIsLookedAtUntilCaptureIsPastIt(t *testing.T) {
	opened := time.Date(2027, 1, 2, 12, 0, 0, 0, time.FixedZone("", 3600))
	second := func(n int) time.Time { return opened.Add(time.Duration(n) * time.Second) }
	// The numbers are seconds since the session opened, when capture was 10 behind.
	health := func(newest int) window.Health {
		return window.Health{Now: opened, Since: second(newest), Newest: window.Point{LSN: fake.LSN(100 + newest), Time: second(newest)}}
	}
	for name, c := range map[string]struct {
		altered       int
		newest, looks []int
	}{
		"begun long before, and slow":      {-60, []int{-10, -8, 5, 9}, []int{0, 1, 2, 2}},
		"before, but not captured yet":     {-5, []int{-10, -8, 5, 9}, []int{0, 1, 2, 2}},
		"in the session, with few commits": {3, []int{-10, -10, 3, 3, 9, 12}, []int{1, 1, 2, 2, 3, 3}},
	} {
		t.Run(name, func(t *testing.T) {
			server := &alteredServer{at: timeline.ReadingAt(second(c.altered), opened.Location())}
			m := New(Config{Server: server, Facts: &resume.Facts{Health: health(-10)}, Plan: &resume.Plan{Tables: []resume.Table{{Source: fake.Source("t", 1)}}}})
			for i, newest := range c.newest {
				now := health(newest)
				now.Now = second(max(0, c.altered, newest))
				require.NoError(t, m.checkAltered(t.Context(), now))
				assert.Equal(t, c.looks[i], server.looks, "round %d", i)
			}
			server.at, server.err = server.at.Add(time.Hour), sqlserver.ErrSchemaChanged
			require.ErrorIs(t, m.checkAltered(t.Context(), health(12)), sqlserver.ErrSchemaChanged, "a second ALTER TABLE is seen too")
		})
	}
}
