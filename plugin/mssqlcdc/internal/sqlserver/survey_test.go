package sqlserver_test

import (
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/lsn"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/sqlserver"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/window"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/tests/harness"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/tests/standin"
)

func TestSurveyOfThousandsKeepsItsLongTextWhenOneJoins(t *testing.T) {
	s := harness.Start(t, standin.Options{})
	harness.NeedStandIn(t, "list of requests")
	s.Table(harness.ChangeTable, "a", "id int PRIMARY KEY")
	s.Table(harness.ChangeTable, "b", "id int PRIMARY KEY")
	s.Commit("INSERT b VALUES (1)")
	r := newReader(t, s.ReaderURL())
	instances, head, err := r.client.Instances(t.Context(), sqlserver.Database{})
	require.NoError(t, err)
	quiet := r.describe()
	changed, err := r.client.Describe(t.Context(), sqlserver.Database{}, instances[1], r.options)
	require.NoError(t, err)
	var longText atomic.Pointer[string]
	s.OnRequest(func(request standin.Request) standin.Fault {
		if strings.Count(request.Text, "IF EXISTS") > 1000 {
			longText.Store(&request.Text)
		}
		return standin.Fault{}
	})
	// check returns the long text, and the lower bounds.
	check := func(sources []*sqlserver.Source) (string, []lsn.LSN) {
		var starts []lsn.LSN
		var want []bool
		for _, source := range sources {
			starts, want = append(starts, source.Start), append(want, source.Name == changed.Name)
		}
		survey := r.client.Survey(sources)
		busy, err := survey.Busy(t.Context(), starts, head)
		require.NoError(t, err)
		assert.Equal(t, want, busy)
		mins, err := survey.MinLSNs(t.Context())
		require.NoError(t, err)
		assert.Equal(t, starts, mins)
		return *longText.Swap(nil), starts
	}

	sources := slices.Repeat([]*sqlserver.Source{quiet}, 2048)
	older, newer := *changed, *changed
	older.Created, newer.Created = quiet.Created, quiet.Created.Add(time.Hour)
	sources[7] = &older
	before, _ := check(sources)
	sources = slices.Insert(sources, 3, &newer)
	after, starts := check(sources)
	assert.Zero(t, strings.Compare(before, after), "the long text has changed")

	for _, cleanedUp := range []int{3, 8} {
		from := slices.Clone(starts)
		from[cleanedUp] = lsn.First
		_, err = r.client.Survey(sources).Busy(t.Context(), from, head)
		require.ErrorIs(t, err, window.ErrMoved)
	}
}
