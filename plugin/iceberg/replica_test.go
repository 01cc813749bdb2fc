package iceberg

import (
	"fmt"
	"math/rand/v2"
	"os"
	"slices"
	"testing"

	"github.com/redpanda-data/benthos/v4/public/service"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/change"
)

// model is a source table whose rows are an id and a v. Without a key, rows repeat.
type model struct {
	*rig
	random *rand.Rand
	ids    int
	live   [][2]int
}

func members(row [2]int) string { return fmt.Sprintf(`"id":%d,"v":"%d"`, row[0], row[1]) }

func (m *model) step() *service.Message {
	row := [2]int{m.random.IntN(m.ids), m.random.IntN(3)}
	at := slices.IndexFunc(m.live, func(each [2]int) bool { return each[0] == row[0] })
	if at < 0 || m.source.Key == nil && m.random.IntN(2) == 0 {
		m.live = append(m.live, row)
		return m.change(change.Insert, members(row))
	}
	old := m.live[at]
	if m.random.IntN(3) == 0 {
		m.live = slices.Delete(m.live, at, at+1)
		return m.change(change.Delete, members(old))
	}
	if m.live[at] = row; m.source.Key != nil {
		return m.change(change.Update, members(row))
	}
	return m.message(change.Update, fmt.Sprintf(`"before":{%s},"after":{%s}`, members(old), members(row)))
}

func (m *model) reload() {
	// These are the changes that a gap has swallowed.
	for range 3 {
		m.step()
	}
	var rows []string
	for _, row := range m.live {
		rows = append(rows, members(row))
	}
	for part := range slices.Chunk(m.snapshot(rows...), 1+len(rows)/3) {
		m.write(part...)
	}
}

func (m *model) requireEqual() {
	var want []string
	for _, row := range m.live {
		want = append(want, fmt.Sprintf(`%d "%d"`, row[0], row[1]))
	}
	slices.Sort(want)
	require.Equal(m.t, want, m.rows("id", "v"))
}

func TestReplicaFollowsARandomSource(t *testing.T) {
	for seed := range uint64(4) {
		keyed := seed%2 == 0
		t.Run(fmt.Sprint("seed ", seed, ", keyed ", keyed), func(t *testing.T) {
			t.Parallel()
			m := &model{rig: newRig(t, ", max_snapshots: 5"), random: rand.New(rand.NewPCG(seed, 1)), ids: 60}
			if !keyed {
				m.source.Key = nil
			}
			m.reload()
			for range 60 {
				var batch service.MessageBatch
				for range 1 + m.random.IntN(15) {
					batch = append(batch, m.step())
				}
				m.write(batch...)
				switch m.random.IntN(15) {
				case 0:
					m.restart()
					m.write(batch[m.random.IntN(len(batch)):]...)
				case 1:
					m.stored.Compact()
				case 2:
					m.stored.Compact()
					m.stored.ExpireAll()
				case 3:
					m.reload()
				}
				m.requireEqual()
			}
			assert.NotContains(t, m.output.Log(), "WARN")
		})
	}
}

func TestALargeTableOutlastsTheLossOfItsIndex(t *testing.T) {
	t.Parallel()
	m := &model{rig: newRig(t, ", max_snapshots: 1"), random: rand.New(rand.NewPCG(1, 1)), ids: 12_000}
	for id := range m.ids {
		m.live = append(m.live, [2]int{id, 0})
	}
	m.reload()
	churn := func() {
		for range 10 {
			m.write(m.step(), m.step(), m.step())
		}
		m.requireEqual()
	}
	churn()
	require.NoError(t, os.RemoveAll(m.indexes))
	churn()
	assert.Contains(t, m.output.Log(), "the key index is lost")
	assert.DirExists(t, m.indexes)
	m.stored.Compact()
	churn()

	// The index has dropped the entries of rows that a rollback brings back.
	m.stored.Tag("early")
	early, rows := m.stored.Head(), slices.Clone(m.live)
	m.reload()
	churn()
	m.stored.RollBack(early)
	m.live = rows
	churn()
}

func TestAbsentValuesAreKept(t *testing.T) {
	t.Parallel()
	r := newRig(t, "")
	r.source.Columns = append(r.source.Columns, column("body", textType))
	var rows []string
	for id := range 3000 {
		rows = append(rows, fmt.Sprintf(`"id":%d,"v":"a","body":"%0600d"`, id, id))
	}
	r.write(r.snapshot(rows...)...)
	body := func(id int) string {
		for _, row := range r.stored.Rows() {
			if string(row["id"]) == fmt.Sprint(id) {
				return string(row["body"])
			}
		}
		return "no row"
	}
	for round, ids := range [][]int{{2999, 7, 1500, 8}, {7, 2998, 1000, 1001}} {
		var batch service.MessageBatch
		for _, id := range ids {
			batch = append(batch, r.change(change.Update, fmt.Sprintf(`"id":%d,"v":"b"`, id)))
		}
		r.write(batch...)
		for _, id := range ids {
			assert.Equal(t, fmt.Sprintf(`"%0600d"`, id), body(id), "round %d", round)
		}
		r.stored.Compact()
	}

	r.write(r.change(change.Update, `"id":1,"v":"b","body":"new"`), r.change(change.Update, `"id":1,"v":"c"`),
		r.change(change.Delete, `"id":2`), r.change(change.Insert, `"id":2,"v":"c"`))
	assert.Equal(t, []string{`"new"`, "null"}, []string{body(1), body(2)})
	r.write(r.snapshot(`"id":1,"v":"d"`)...)
	assert.Equal(t, []string{`1 "d" null`}, r.rows("id", "v", "body"), "a reload clears a column that was dropped")
}

func TestKeylessRowsAreFoundAcrossSchemaChanges(t *testing.T) {
	t.Parallel()
	r := newRig(t, "")
	r.source.Key, r.source.Columns = nil, append(r.source.Columns, column("lob", change.Type{Base: "ntext"}))
	r.write(r.snapshot(`"id":1,"v":"a","lob":"x"`, `"id":1,"v":"a","lob":"x"`, `"id":2,"v":null,"lob":"y"`, `"id":2,"v":"","lob":"z"`)...)
	r.write(r.change(change.Delete, `"id":2,"v":null`))

	r.source.Columns = append(r.source.Columns, column("n", intType))
	r.write(r.change(change.Insert, `"id":1,"v":"a","lob":"x","n":5`), r.change(change.Insert, `"id":1,"v":"a","lob":"x","n":6`))
	r.restart()
	r.write(r.change(change.Delete, `"id":1,"v":"a","n":5`), r.change(change.Delete, `"id":1,"v":"a","n":0`))
	assert.Equal(t, []string{`1 "x" 6`, `1 "x" null`, `2 "z" null`}, r.rows("id", "lob", "n"), "0 is the default that an old row was given")

	r.source.Columns = slices.Delete(r.source.Columns, 1, 2)
	r.write(r.change(change.Delete, `"id":2,"n":null`), r.change(change.Delete, `"id":3,"n":null`))
	assert.Equal(t, []string{"1 6", "1 null"}, r.rows("id", "n"))
	r.write(r.change(change.Insert, `"id":1,"lob":"x","n":6`), r.message(change.Delete, `"all_copies":true,"before":{"id":1,"n":6}`))
	assert.Empty(t, r.rows("id"))
	r.refused(`lacks its "before"`, r.change(change.Update, `"id":1,"n":6`))
}

func TestAKeylessReloadShowsNoRowTwice(t *testing.T) {
	t.Parallel()
	r := newRig(t, "")
	r.source.Key = nil
	r.write(r.snapshot(`"id":1,"v":"a"`, `"id":1,"v":"a"`, `"id":2,"v":"gone"`)...)
	for _, message := range r.snapshot(`"id":1,"v":"a"`, `"id":1,"v":"a"`) {
		assert.Equal(t, []string{"1", "1", "2"}, r.rows("id"))
		r.write(message)
	}
	assert.Equal(t, []string{"1", "1"}, r.rows("id"))
}

func TestTheKeyCanChange(t *testing.T) {
	t.Parallel()
	r := newRig(t, "")
	r.write(r.snapshot(`"id":1,"v":"a"`, `"id":2,"v":"b"`)...)
	r.source.Stream.FromSnapshot, r.source.Key = false, []string{"id", "v"}
	r.write(r.change(change.Insert, `"id":1,"v":"b"`), r.change(change.Delete, `"id":2,"v":"b"`))
	assert.Equal(t, []string{`1 "a"`, `1 "b"`}, r.rows("id", "v"))
	r.source.Key = nil
	r.write(r.change(change.Insert, `"id":1,"v":"b"`), r.change(change.Delete, `"id":1,"v":"a"`))
	assert.Equal(t, []string{`1 "b"`, `1 "b"`}, r.rows("id", "v"))

	r.source.Key, r.source.Columns = []string{"n"}, append(r.source.Columns, column("n", intType))
	r.refused("key column .n., which is new", r.change(change.Update, `"n":1,"id":1,"v":"b"`))
	r.source.Stream.FromSnapshot = true
	r.write(r.change(change.Update, `"n":null,"id":1,"v":"b"`))
	r.write(r.snapshot(`"n":1,"id":1,"v":"b"`)...)
	assert.Equal(t, []string{"1 1"}, r.rows("n", "id"))
	r.refused("key column .n. is null", r.change(change.Update, `"n":null,"id":1,"v":"b"`))
}

func TestAKeyThatIsMaskedOnlyInNewRowsIsRefused(t *testing.T) {
	t.Parallel()
	r := newRig(t, "")
	r.write(r.message(change.Insert, `"key":{"id":1},"after":{"id":"hash1","v":"a"}`))
	r.refused("change it alike", r.change(change.Delete, `"id":1,"v":"a"`))
}

func TestAHistoryHasEachChangeOnce(t *testing.T) {
	t.Parallel()
	r := newRig(t, ", mode: history")
	batch := r.snapshot(`"id":1,"v":"a"`)
	batch = append(batch, r.message(change.Update, `"commit_time":"2027-01-02T09:15:00.123Z","key":{"id":1},"before":{"id":1,"v":"a"},"after":{"id":1,"v":"b"}`),
		r.change(change.Delete, `"id":1,"v":"b"`))
	r.write(batch...)
	r.restart()
	r.write(batch...)
	assert.Equal(t, []string{`"delete" "b" null null`, `"read" "a" null null`, `"update" "b" "2027-01-02T09:15:00.123Z" "{\"id\":1,\"v\":\"a\"}"`},
		r.rows("_cdc_op", "v", "_cdc_commit_time", "_cdc_before"))
	assert.Equal(t, "append", r.stored.Summary().Get("operation").Str)
}
