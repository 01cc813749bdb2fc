package sink

import (
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/change"
)

// markedTable is a destination's table, as far as its watermark goes.
type markedTable struct {
	rules    Rules
	stored   Watermark
	sequence Sequence
}

// write takes messages such as "insert 3", and returns those that are applied. An LSN with an n behind it is that of a net change.
func (m *markedTable) write(messages ...string) (applied []string, _ error) {
	filter := m.sequence.Begin(m.stored, m.rules)
	for _, message := range messages {
		op, lsn, _ := strings.Cut(message, " ")
		taken, err := filter.Takes(change.Op(op), positionAt(lsn), "")
		if err != nil {
			return nil, err
		}
		if taken {
			applied = append(applied, message)
		}
	}
	m.stored = filter.Watermark()
	filter.Committed()
	return applied, nil
}

func positionAt(lsn string) string {
	if lsn, net := strings.CutSuffix(lsn, "n"); net {
		return fmt.Sprintf("%024sFFFFFFFE%022d", lsn, 0)
	}
	return fmt.Sprintf("%024s%030d", lsn, 0)
}

func TestWatermarkSkipsOnlyWhatTheTableHas(t *testing.T) {
	keyed, keyless := Rules{Keyed: true}, Rules{Counts: true}
	for name, each := range map[string]struct {
		rules Rules
		// A step is a batch, "restart" or "fail" with an LSN. `want` is what is applied of the last.
		steps []string
		want  string
	}{
		"a replay":                         {keyed, []string{"insert 1, update 2, update 3", "restart", "insert 1, update 2, update 3, update 4"}, "update 3, update 4"},
		"a replay in one run":              {keyed, []string{"insert 1", "update 2", "insert 1"}, ""},
		"a row that was deleted":           {keyed, []string{"insert 1", "delete 2", "restart", "insert 1, delete 2"}, "delete 2"},
		"the rest of an LSN's net changes": {keyed, []string{"delete 9, insert 2n", "restart", "delete 9", "insert 2n, update 3n"}, "insert 2n, update 3n"},
		"changes behind an old read":       {keyed, []string{"read 1, update 2, update 3", "restart", "read 1", "update 2"}, "update 2"},
		"a piece that was overtaken":       {keyed, []string{"insert 1, insert 3", "insert 2"}, "insert 2"},
		"a piece that failed":              {keyed, []string{"fail 1", "insert 2, insert 3", "restart", "insert 1"}, "insert 1"},
		"a failure that was made up for":   {keyed, []string{"fail 1", "insert 1", "insert 2", "restart", "insert 1"}, ""},
		"unordered batches":                {Rules{Keyed: true, Unordered: true}, []string{"insert 3", "restart", "insert 1"}, "insert 1"},
		"a table without a key":            {keyless, []string{"read 1, insert 2, delete 3", "restart", "read 1, delete 3, snapshot_end 3, read 4"}, "snapshot_end 3, read 4"},
	} {
		table := markedTable{rules: each.rules}
		var applied []string
		for _, step := range each.steps {
			if lsn, failed := strings.CutPrefix(step, "fail "); failed {
				table.sequence.Fail(positionAt(lsn))
				continue
			}
			if step == "restart" {
				table.sequence = Sequence{}
				continue
			}
			var err error
			applied, err = table.write(strings.Split(step, ", ")...)
			require.NoError(t, err, name)
		}
		assert.Equal(t, each.want, strings.Join(applied, ", "), name)
	}
}

func TestTableThatCountsRefusesWhatIsOutOfOrder(t *testing.T) {
	table := markedTable{rules: Rules{Counts: true}}
	_, err := table.write("insert 1", "insert 3")
	require.NoError(t, err)
	_, err = table.write("insert 2")
	require.ErrorIs(t, err, ErrOvertaken)

	table.sequence.Fail(positionAt("4"))
	_, err = table.write("insert 5")
	require.ErrorIs(t, err, ErrEarlierFailed)
	taken, err := table.sequence.Begin(table.stored, table.rules).Takes(change.Read, positionAt("7"), positionAt("6"))
	require.NoError(t, err)
	assert.True(t, taken, "a new snapshot makes up for the failure")
}

func TestChangeThatIsForgottenStillCountsAsApplied(t *testing.T) {
	table := markedTable{rules: Rules{Counts: true}}
	var stream []string
	for lsn := range 3 * seenGeneration {
		stream = append(stream, fmt.Sprint("insert ", lsn+1))
	}
	for _, want := range []int{len(stream), 0} {
		applied, err := table.write(stream...)
		require.NoError(t, err)
		assert.Len(t, applied, want)
	}
}
