package window

import (
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/lsn"
)

var noon = time.Date(2027, 1, 2, 12, 0, 0, 0, time.UTC)

func at(n byte) lsn.LSN { return lsn.LSN{9: n} }

func TestVerdicts(t *testing.T) {
	for name, c := range map[string]struct {
		edit          func(*Facts)
		verdict, says string
	}{
		"nothing happened":              {func(*Facts) {}, "intact", "inside the window"},
		"cleanup up to the next LSN":    {func(f *Facts) { f.Min.LSN, f.Mapped = at(51), time.Time{} }, "intact", "inside"},
		"cleanup one further":           {func(f *Facts) { f.Min.LSN, f.Mapped = at(52), time.Time{} }, "expired", "cleanup has removed"},
		"cleanup of a half-sent commit": {func(f *Facts) { f.Min.LSN, f.Checkpoint = at(51), lsn.Before(at(50)) }, "expired", "cleanup"},
		"a successor that reaches back": {func(f *Facts) { f.Lineage = Successor }, "intact", "inside"},
		"a successor that starts later": {func(f *Facts) { f.Lineage, f.Min.LSN = Successor, at(60) }, "recreated", "is gone"},
		"a namesake":                    {func(f *Facts) { f.Lineage = Namesake }, "recreated", "is gone"},
		"a new fork":                    {func(f *Facts) { f.Restored = true }, "rewritten", "new recovery fork"},
		"the commit at another time":    {func(f *Facts) { f.Mapped = noon.Add(3 * time.Millisecond) }, "rewritten", "not in the database's history"},
		"no such commit":                {func(f *Facts) { f.Mapped = time.Time{} }, "rewritten", "not in the database's history"},
		"a shorter history":             {func(f *Facts) { f.Max.LSN = at(40) }, "rewritten", "now ends at"},
		"a replica's shorter history":   {func(f *Facts) { f.Max.LSN, f.ReadOnly = at(40), true }, "replica_behind", "read-only replica"},
		"a start beyond capture":        {func(f *Facts) { f.Max.LSN, f.Committed = at(40), time.Time{} }, "intact", "inside"},
		"a corrected zone":              {func(f *Facts) { f.Mapped = time.Date(2027, 1, 2, 12, 0, 0, 0, time.FixedZone("", 3600)) }, "intact", "inside"},
		"a destination behind cleanup":  {func(f *Facts) { f.WentBack, f.Min.LSN = "copy", at(60) }, "expired", "copy has gone back to 0x"},
		"an empty destination": {func(f *Facts) {
			f.WentBack, f.Checkpoint, f.Committed = "copy", lsn.Before(lsn.First), time.Time{}
		}, "expired", "before its first receipt"},
	} {
		t.Run(name, func(t *testing.T) {
			facts := Facts{
				Instance: "dbo_t", Checkpoint: lsn.After(at(50)), Committed: noon, Mapped: noon,
				Min: Point{LSN: at(10)}, Max: Point{LSN: at(90)},
			}
			c.edit(&facts)
			assert.Equal(t, c.verdict, facts.Judge().String())
			assert.Regexp(t, "^dbo_t: .*"+c.says, facts.Explain())
			assert.Equal(t, c.verdict == "expired", strings.Contains(facts.Remedy(), "longer retention"))
		})
	}
}

func TestBothEndsOfTheWindowAreInclusive(t *testing.T) {
	require.NoError(t, CheckMin("dbo_t", at(10), at(10)))
	require.ErrorIs(t, CheckMin("dbo_t", at(9), at(10)), ErrMoved)
	require.ErrorIs(t, CheckMin("dbo_t", at(9), lsn.LSN{}), ErrMoved, "a dropped instance has no min")
	require.NoError(t, CheckMax(at(10), at(10)))
	require.ErrorIs(t, CheckMax(at(11), at(10)), ErrMoved)
}

func TestSilenceIsAStallOnlyWhereCaptureWritesWhileIdle(t *testing.T) {
	health := Health{Now: noon.Add(stallAge), Since: noon}
	assert.False(t, health.Silent())

	health.Now = noon.Add(time.Hour)
	assert.True(t, health.Stalled())
	assert.Contains(t, health.ExplainStall(), "has never run")
	health.Newest = Point{at(10), noon}
	assert.Contains(t, health.ExplainStall(), "(2027-01-02 12:00:00 UTC), is 1h0m0s old")

	health.MayBeSilent = true
	assert.True(t, health.Silent())
	assert.False(t, health.Stalled())
	assert.Contains(t, health.ExplainStall(), "a quiet database can look like that")
}

func TestExpiryCountsFromTheNewestCommit(t *testing.T) {
	const retention = 72 * time.Hour
	health := Health{Now: noon.Add(1000 * time.Hour), Newest: Point{at(10), noon}}
	left := health.TimeToExpiry(noon.Add(-48*time.Hour), retention)
	assert.Equal(t, 24*time.Hour, left)
	assert.False(t, NearsExpiry(left, retention))
	assert.True(t, NearsExpiry(left-time.Second, retention))
}
