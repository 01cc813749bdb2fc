package receipts

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/internal/sink/link"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/checkpoint"
)

func TestWhatCountsAsALoss(t *testing.T) {
	table := link.Table{Schema: "dbo", Name: "t"}
	var written checkpoint.Extents
	written.Set(table, "log", link.Extent{Topic: "t", ID: "first", Ends: []int64{10, 0, 5}})
	shortened := loss{link.Extent{Topic: "t", ID: "first", Ends: []int64{10, 0, 4}}, []int{2}}
	for name, each := range map[string]struct {
		now  link.Extent
		want *loss
	}{
		"as it was":           {link.Extent{ID: "first", Ends: []int64{10, 0, 5}}, nil},
		"longer and wider":    {link.Extent{ID: "first", Ends: []int64{11, 7, 5, 3}}, nil},
		"brokers without ids": {link.Extent{Ends: []int64{10, 0, 5}}, nil},
		"one shorter":         {link.Extent{ID: "first", Ends: []int64{99, 0, 4}}, &shortened},
		"deleted":             {link.Extent{}, &loss{}},
		"made again and full": {link.Extent{ID: "second", Ends: []int64{99, 99, 99}}, &loss{}},
	} {
		want := map[link.Table]loss{}
		if each.want != nil {
			want[table] = *each.want
		}
		assert.Equal(t, want, lossesOf(written, "log", map[string]link.Extent{"t": each.now}), name)
	}
	assert.Empty(t, lossesOf(written, "log", nil), "a topic that may not be asked about")

	other := link.Table{Schema: "dbo", Name: "u"}
	appended := func(from int64) map[link.Table]loss {
		appends := []link.Append{{Place: link.Place{Table: other, Topic: "t", Partition: 2}, TopicID: "first", From: from, To: 20}}
		return lossesOf(written, "log", before(appends, written, "log"))
	}
	assert.Empty(t, appended(5))
	assert.Equal(t, map[link.Table]loss{table: shortened}, appended(4), "another table's row has taken the place")
}

func TestHistoryStaysSmallAndNeverGoesBackTooLittle(t *testing.T) {
	const count, each = 10_000, 10
	position := func(write int64) string { return fmt.Sprintf("%06d", write) }
	var list []write
	for i := range int64(count) {
		list = with(list, write{100 + i*each, position(i)})
	}
	require.Len(t, list, mostWrites)
	h, place := history{places: map[tablePartition]writes{{}: {"t", list}}}, link.Place{Topic: "t"}

	for firstLost := range int64(count) {
		through := h.through("", place, 100+firstLost*each+3)
		require.LessOrEqual(t, through, position(firstLost))
		require.GreaterOrEqual(t, through, position(max(0, count-3*(count-firstLost))), "at most three times as far as it must")
	}
	assert.Empty(t, h.through("", place, 99), "before this process's writes")
	assert.Empty(t, h.through("", link.Place{Topic: "other"}, 5000))

	list = with(list, write{100 + count*each, position(7)})
	assert.Equal(t, position(7), list[len(list)-2].through, "a replay puts old changes behind new ones")
}
