package sinktest

import (
	"context"
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"

	"github.com/redpanda-data/benthos/v4/public/service"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/change"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/outputtest"
)

// private is a value that no error or log may quote.
const private = "ada@example.com"

// Run runs the suite.
func Run(t *testing.T, subject Subject) {
	tests := map[string]func(*trial){
		"changes arrive in order":                    testOrder,
		"every type arrives exactly":                 testTypes,
		"a resend after a failure loses nothing":     testResend,
		"a repeated batch leaves the same rows":      testRepeat,
		"what a processor failed on is not written":  testFailedProcessor,
		"a refusal names its table and no value":     testRefusal,
		"notices pass":                               testNotices,
		"begins and commits disturb no row":          testTransactions,
		"odd names stay apart":                       testOddNames,
		"a wrong config is refused without a secret": testMisconfigured,
		"a message needs no link to its input":       testWithoutInput,
		"a check writes nothing":                     testCheck,
	}
	if subject.HasOwners {
		tests["a second pipeline is refused"] = testForeignWriter
		tests["the checkpoint after a lost one takes over"] = testTakeover
	}
	if subject.KeepsReceipts {
		tests["receipts follow the commits"] = testReceipts
		tests["a batch that is not admitted is dropped"] = testNotAdmitted
		tests["a batch is not applied twice"] = testNoStepBack
		tests["only a current receipt is extended"] = testExtend
	}
	for name, test := range tests {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			test(newTrial(t, subject))
		})
	}
}

func testOrder(r *trial) {
	tables, random := []change.Table{tableOf("a"), tableOf("b")}, rand.New(rand.NewPCG(1, 2))
	sources, positions := []map[int]string{{}, {}}, make([][]string, len(tables))
	for range 8 {
		var batch service.MessageBatch
		for range 1 + random.IntN(30) {
			which, id, v := random.IntN(len(tables)), random.IntN(5), fmt.Sprint("v", r.position)
			op := change.Insert
			if _, exists := sources[which][id]; exists {
				op = []change.Op{change.Update, change.Delete}[random.IntN(2)]
			}
			sources[which][id] = v
			if op == change.Delete {
				delete(sources[which], id)
			}
			batch = append(batch, r.change(tables[which], op, id, v, ""))
			positions[which] = append(positions[which], outputtest.Position(r.position))
		}
		r.write(batch...)
	}
	for i, table := range tables {
		var want []string
		for id, v := range sources[i] {
			want = append(want, fmt.Sprint(id, "=", v))
		}
		assert.ElementsMatch(r.t, want, r.rows(table))
		if !r.subject.IsReplica {
			assert.Equal(r.t, positions[i], r.positions(table))
			assert.Len(r.t, r.target.Read(table), len(positions[i]), "nothing comes twice unless a write fails")
		}
	}
}

func testResend(r *trial) {
	table := tableOf("t")
	r.write(r.insert(table, 1, "a"))
	mend := r.target.Break()
	again, err := r.output.Write(service.MessageBatch{r.insert(table, 2, private), r.change(table, change.Update, 1, "b", ""), r.change(table, change.Delete, 2, private, "")})
	require.Error(r.t, err)
	assert.Len(r.t, again, 3)
	assert.NotContains(r.t, r.refusal().Reason+err.Error()+r.output.Log(), private)

	mend()
	r.deliver(again)
	assert.Empty(r.t, r.input.Blocked())
	assert.Equal(r.t, []string{"1=b"}, r.rows(table))
	if !r.subject.IsReplica {
		assert.Len(r.t, r.positions(table), 4)
		assert.IsIncreasing(r.t, r.positions(table))
	}
}

func testRepeat(r *trial) {
	table := tableOf("t")
	batch := service.MessageBatch{r.insert(table, 1, "a"), r.insert(table, 2, "a"), r.change(table, change.Update, 1, "b", ""), r.change(table, change.Delete, 2, "a", "")}
	r.write(batch...)
	r.restart()
	r.write(batch[:1]...)
	r.write(batch[1:]...)
	assert.Equal(r.t, []string{"1=b"}, r.rows(table))
}

func testFailedProcessor(r *trial) {
	table, other := tableOf("t"), tableOf("other")
	r.write(r.insert(table, 1, "a"))
	ahead, failed := r.insert(other, 1, "a"), r.insert(table, 2, private)
	position := outputtest.Position(r.position)
	failed.SetError(fmt.Errorf("no mask for %q", private))
	again, err := r.output.Write(service.MessageBatch{ahead, failed, r.insert(table, 3, "behind")})

	require.Error(r.t, err)
	assert.GreaterOrEqual(r.t, len(again), 2)
	assert.Equal(r.t, []string{"1=a"}, r.rows(table))
	if len(again) == 2 {
		assert.Equal(r.t, []string{"1=a"}, r.rows(other), "it was acknowledged")
	}
	refusal := r.refusal()
	assert.Equal(r.t, outputtest.Refusal{Table: outputtest.Table{Schema: "dbo", Name: "t"}, Position: position, Reason: refusal.Reason, Lasting: true}, refusal)
	assert.Contains(r.t, refusal.Reason, "no mask")
	assert.NotContains(r.t, refusal.Reason+err.Error()+r.output.Log(), private)
}

func testRefusal(r *trial) {
	good, bad := tableOf("good"), tableOf("bad")
	r.write(r.insert(good, 1, "a"), r.insert(bad, 1, "a"))
	mend := r.target.Refuse(bad)
	again := service.MessageBatch{r.insert(good, 2, "b"), r.insert(bad, 2, private), r.insert(good, 3, "c")}
	var refusals []outputtest.Refusal
	var err error
	for range 3 {
		again, err = r.output.Write(again)
		require.Error(r.t, err)
		refusals = append(refusals, r.refusal())
	}
	refusal := refusals[2]
	assert.Equal(r.t, refusals[1], refusal, "the input takes an equal refusal for the same fault")
	assert.Equal(r.t, outputtest.Table{Schema: "dbo", Name: "bad"}, refusal.Table)
	assert.Contains(r.t, []string{"", outputtest.Position(4)}, refusal.Position)
	assert.True(r.t, refusal.Lasting, refusal.Reason)
	assert.Regexp(r.t, `^dbo\.bad\b`, err.Error())
	assert.NotContains(r.t, refusal.Reason+err.Error()+r.output.Log(), private)

	mend()
	r.deliver(again)
	assert.Empty(r.t, r.input.Blocked())
	assert.Equal(r.t, []string{"1=a", "2=b", "3=c"}, r.rows(good))
	assert.Equal(r.t, []string{"1=a", "2=" + private}, r.rows(bad))
}

// reload returns a snapshot that finds one row.
func (r *trial) reload(table change.Table, id int, v string) service.MessageBatch {
	r.position++
	table.Stream.Pass = outputtest.Position(r.position)
	return service.MessageBatch{r.change(table, change.Read, id, v, ""), r.message(table, change.SnapshotEnd, `"began":`+quote(table.Stream.Pass))}
}

func testNotices(r *trial) {
	table := tableOf("t")
	r.write(r.message(table, change.Schema, `"capture_instance":"dbo_t","columns":[],"key_columns":["id"]`))
	r.write(r.insert(table, 1, "lost in the gap"), r.insert(table, 2, "a"))
	r.write(r.message(table, change.Heartbeat, `"lsn":"0x00000000000000000004","commit_time":"2027-01-02T09:15:00.123Z"`))
	r.write(r.message(table, change.Gap, `"reason":"expired","lost":{"from":"0x00000000000000000004","to":"0x00000000000000000005"}`))
	r.write(r.reload(table, 2, "b")...)
	if r.subject.IsReplica {
		assert.Equal(r.t, []string{"2=b"}, r.rows(table))
		return
	}
	if r.subject.DropsNotices {
		assert.Len(r.t, r.target.Read(table), 3)
		return
	}
	var ops []change.Op
	for _, record := range r.target.Read(table) {
		ops = append(ops, record.Op)
	}
	// Notices may have a place of their own, such as a topic.
	assert.ElementsMatch(r.t, []change.Op{change.Schema, change.Insert, change.Insert, change.Heartbeat, change.Gap, change.Read, change.SnapshotEnd}, ops)
}

func testOddNames(r *trial) {
	long := strings.Repeat("è", 60)
	var tables []change.Table
	var batch service.MessageBatch
	for i, name := range []string{"a b", "a_b", "a%20b", "A B", `x"'; DROP TABLE t;--`, "../up", "..", "${! env(\"HOME\") }", "a]\\*?\n", long + "1", long + "2"} {
		const column = `o'dd "è" $1`
		table := tableOf(name, change.Column{Name: column, Type: change.Type{Base: "int"}, Nullable: true})
		tables, batch = append(tables, table), append(batch, r.change(table, change.Insert, i, name, ","+quote(column)+":7"))
	}
	r.write(batch...)
	for i, table := range tables {
		require.Equal(r.t, []string{fmt.Sprint(i, "=", table.Name)}, r.rows(table))
		assert.Equal(r.t, "7", string(r.target.Read(table)[0].Row[table.Columns[2].Name]))
	}
}

func testMisconfigured(r *trial) {
	table := tableOf("t")
	require.NotEmpty(r.t, r.target.Misconfigured)
	for _, fields := range r.target.Misconfigured {
		refusals, checkErr := outputtest.Check(r.t, r.subject.Output, fields, r.input.Identity, table)
		told := fmt.Sprint(refusals, checkErr)
		output, err := outputtest.Open(r.t, r.subject.Output, fields)
		if err == nil {
			_, err = output.Write(service.MessageBatch{r.insert(table, 1, private)})
			assert.True(r.t, r.refusal().Lasting, "%s: %v", fields, err)
			told += r.refusal().Reason + output.Log()
		} else {
			require.Error(r.t, checkErr, fields)
		}
		require.Error(r.t, err, fields)
		assert.NotRegexp(r.t, Secret+"|"+private, told+err.Error())
	}
}

func testWithoutInput(r *trial) {
	table := tableOf("t")
	unlinked := func(message *service.Message) *service.Message { return message.WithContext(context.Background()) }
	r.write(unlinked(r.insert(table, 1, "a")))
	r.write(unlinked(r.change(table, change.Update, 1, "b", "")))
	assert.Equal(r.t, []string{"1=b"}, r.rows(table))
}

func testCheck(r *trial) {
	table := tableOf("t")
	check := func(tables ...change.Table) {
		refusals, err := outputtest.Check(r.t, r.subject.Output, r.target.Fields, r.input.Identity, tables...)
		require.NoError(r.t, err)
		assert.Empty(r.t, refusals)
	}
	check()
	check(table)
	assert.Empty(r.t, r.target.Read(table))
	r.write(r.insert(table, 1, "a"))
	check(table)
	assert.Len(r.t, r.target.Read(table), 1)
}

func testForeignWriter(r *trial) {
	table, first := tableOf("t"), r.input
	r.write(r.insert(table, 1, "first"))
	for differs, edit := range map[string]func(*outputtest.Input){
		"another server":           func(in *outputtest.Input) { in.Identity.Server = "elsewhere:1433" },
		"another checkpoint_key":   func(in *outputtest.Input) { in.Identity.Key = "other" },
		"the first is still alive": func(in *outputtest.Input) { in.OthersReading = true },
	} {
		r.input = outputtest.NewInput("second")
		edit(r.input)
		r.restart()
		_, err := r.output.Write(r.reload(table, 2, "second"))
		require.Error(r.t, err, differs)
		assert.Equal(r.t, "t", r.refusal().Table.Name, differs)
		assert.True(r.t, r.refusal().Lasting, differs)
		if !r.input.OthersReading {
			refusals, err := outputtest.Check(r.t, r.subject.Output, r.target.Fields, r.input.Identity, tableOf("free"), table)
			require.NoError(r.t, err)
			require.Len(r.t, refusals, 1, differs)
			assert.Equal(r.t, "t", refusals[0].Table.Name)
		}
	}
	r.input = first
	first.Identity.Server = "moved:1433"
	r.restart()
	r.write(r.insert(table, 3, "first"))
	assert.Equal(r.t, []string{"1=first", "3=first"}, r.rows(table))
}

func testTakeover(r *trial) {
	table, first := tableOf("t"), r.input
	r.write(r.reload(table, 1, "first")...)
	r.input = outputtest.NewInput("second")
	r.restart()
	r.write(r.reload(table, 1, "second")...)

	r.input, first.OthersReading = first, true
	r.restart()
	_, err := r.output.Write(service.MessageBatch{r.change(table, change.Update, 1, "late", "")})
	require.Error(r.t, err)
	assert.Equal(r.t, []string{"1=second"}, r.rows(table))
}
