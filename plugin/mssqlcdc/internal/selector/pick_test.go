package selector

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/checkpoint"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/fake"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/lsn"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/sqlserver"
)

var listed = []sqlserver.Instance{
	{Name: "orders_v2", Schema: "dbo", Table: "Orders", TableID: 1, Created: time.Unix(2, 0), Start: fake.LSN(20), Sibling: "sales"},
	{Name: "sales", Schema: "dbo", Table: "Orders", TableID: 1, Created: time.Unix(1, 0), Start: fake.LSN(10), Sibling: "orders_v2"},
	{Name: "lower", Schema: "hr", Table: "pay", TableID: 2},
	{Name: "upper", Schema: "hr", Table: "PAY", TableID: 3},
}

func selectorOf(t *testing.T, include, exclude, columns string) *Selector {
	s, err := New(strings.Fields(include), strings.Fields(exclude), strings.Fields(columns))
	require.NoError(t, err)
	return s
}

func TestPickGroupsInstancesByTableWithTheOlderFirst(t *testing.T) {
	for _, c := range []struct{ include, exclude, picked, unmatched string }{
		{"*", "", "[[sales orders_v2] [lower] [upper]]", ""},
		{"DBO.orders", "", "[[sales orders_v2]]", ""},
		{"orders_v2", "", "[[orders_v2]]", ""},
		{"*", "hr.* sales", "[[orders_v2]]", ""},
		{"hr.PAY", "", "[[upper]]", ""},
		{"hr.pay dbo.order", "hr.tax", "[[lower]]", "dbo.order hr.tax"},
	} {
		found, err := selectorOf(t, c.include, c.exclude, "").Pick(listed)
		require.NoError(t, err)
		names := make([][]string, len(found.Tables))
		for i, instances := range found.Tables {
			for _, instance := range instances {
				names[i] = append(names[i], instance.Name)
			}
		}
		assert.Equal(t, c.picked, fmt.Sprint(names))
		assert.Equal(t, c.unmatched, strings.Join(slices.Concat(found.Unmatched, found.UnmatchedExcludes), " "))
	}
}

func TestNameThatCouldMeanTwoTablesIsRefused(t *testing.T) {
	for _, s := range []*Selector{selectorOf(t, "hr.Pay", "", ""), selectorOf(t, "*", "hr.Pay", "")} {
		_, err := s.Pick(listed)
		require.ErrorContains(t, err, "could mean [hr].[PAY] or [hr].[pay]")
	}
}

func TestListsThatMakeNoSenseAreRefused(t *testing.T) {
	_, err := New(nil, nil, nil)
	require.ErrorContains(t, err, "capture_instances: the list is empty")
	_, err = New([]string{"*"}, nil, []string{"people.email"})
	require.ErrorContains(t, err, "is not schema.table.column")
}

func TestTypoIsAnsweredWithTheNearestNames(t *testing.T) {
	err := ExplainUnmatched("hr.pai", listed, sqlserver.Database{Name: "shop", User: "reader"})
	require.ErrorContains(t, err, "nearest: lower for hr.pay")
	require.ErrorContains(t, err, "GRANT SELECT ON [hr].[pai] TO [reader]")
}

func TestSelectionChangesWithItsInstancesButNotWithCleanup(t *testing.T) {
	s := selectorOf(t, "*", "", "")
	same := func(edit func(*sqlserver.Instance)) bool {
		all := slices.Clone(listed)
		edit(&all[0])
		first, err := s.Pick(listed)
		require.NoError(t, err)
		second, err := s.Pick(all)
		require.NoError(t, err)
		return first.SameInstances(second)
	}
	assert.True(t, same(func(i *sqlserver.Instance) { i.Start = fake.LSN(30) }))
	assert.False(t, same(func(i *sqlserver.Instance) { i.Start = lsn.LSN{} }))
	assert.False(t, same(func(i *sqlserver.Instance) { i.Created = time.Unix(3, 0) }))
	assert.False(t, same(func(i *sqlserver.Instance) { i.Table = "Sold" }))
}

func TestCommandChoosesTablesByAnyOfTheirNames(t *testing.T) {
	selection, err := selectorOf(t, "*", "", "").Pick(listed)
	require.NoError(t, err)
	for names, want := range map[string][]bool{
		"":            {true, true, true},
		"sales upper": {true, false, true},
		"hr.*":        {false, true, true},
		"hr.pay":      {false, true, false},
	} {
		chosen, err := selection.Choose(strings.Fields(names))
		require.NoError(t, err)
		assert.Equal(t, want, chosen, names)
	}
	_, err = selection.Choose([]string{"hr.tax"})
	require.ErrorContains(t, err, "matches none")
}

func TestExcludedColumnMustExistUnlessOnlyItsOwnTableIsAbsent(t *testing.T) {
	people := fake.Source("people", 1)
	people.Excluded = []string{"Email"}
	absent := []checkpoint.Identity{{Schema: "dbo", Name: "gone"}}
	for entry, accepted := range map[string]bool{
		"dbo.people.email": true, "*.*.e*": true, "dbo.gone.anything": true,
		"dbo.people.emial": false, "*.*.emial": false, "dbo.peple.email": false,
	} {
		s := selectorOf(t, "*", "", entry)
		assert.Equal(t, accepted, s.RequireColumns([]*sqlserver.Source{people}, absent) == nil, entry)
		assert.Equal(t, accepted && entry != "dbo.gone.anything", s.ExcludesColumn("dbo", "people", "Email"), entry)
	}
}

func TestClosestEntryOfKeyColumnsCounts(t *testing.T) {
	s := selectorOf(t, "*", "", "")
	require.NoError(t, s.SetKeys(map[string][]string{"*": {"id"}, "sales": {"[order no]"}, "hr.pay": {"a"}, "hr.PAY": {}}))
	for i, want := range [][]string{{"order no"}, {"order no"}, {"a"}, nil} {
		columns, declared := s.KeyOf(listed[i])
		assert.True(t, declared)
		assert.Equal(t, want, columns, listed[i].Name)
	}
}

func TestKeyColumnsThatContradictOrMatchNothingAreRefused(t *testing.T) {
	for says, keys := range map[string]map[string][]string{
		"with different columns":      {"dbo.*": {"id"}, "*.t": {"v"}},
		"matches none of the tables":  {"dbo.u": {"id"}},
		"has a column without a name": {"dbo.t": {" "}},
	} {
		s := selectorOf(t, "*", "", "")
		require.ErrorContains(t, cmp.Or(s.SetKeys(keys), s.RequireColumns([]*sqlserver.Source{fake.Source("t", 0)}, nil)), says)
	}
}
