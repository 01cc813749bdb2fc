package sinktest

import (
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/change"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/outputtest"
)

// confirmed returns the one receipt of the last commit.
func (r *trial) confirmed() outputtest.Receipt {
	r.t.Helper()
	_, _, confirmed := r.input.Receipts()
	require.Len(r.t, confirmed, 1)
	return confirmed[0]
}

// stored asks the destination, as the input does while no messages flow.
func (r *trial) stored(owner outputtest.Owner) []outputtest.Receipt {
	r.t.Helper()
	name, _, _ := r.input.Receipts()
	destination, found := r.output.Destination(name)
	require.True(r.t, found, "%q is not in the registry", name)
	receipts, err := destination.Receipts(r.t.Context(), owner)
	require.NoError(r.t, err)
	return receipts
}

func testReceipts(r *trial) {
	table := tableOf("t")
	r.write(r.insert(table, 1, "a"), r.insert(table, 2, "a"))
	first := r.confirmed()
	assert.Equal(r.t, outputtest.Table{Schema: "dbo", Name: "t"}, first.Table)
	assert.Equal(r.t, outputtest.Position(2), first.Position)
	assert.Positive(r.t, first.Serial)

	r.restart()
	assert.Equal(r.t, []outputtest.Receipt{first}, r.stored(r.input.Identity))
	r.write(r.reload(table, 1, "a")...)
	_, held, _ := r.input.Receipts()
	assert.Equal(r.t, []outputtest.Receipt{first}, held)
	assert.Greater(r.t, r.confirmed().Serial, first.Serial)
	assert.Equal(r.t, first.Position, r.confirmed().Position, "snapshot rows and notices do not count")

	assert.Empty(r.t, r.stored(outputtest.Owner{Checkpoint: "second", Key: "other", Server: "elsewhere:1433", Database: "shop"}))
}

func testNotAdmitted(r *trial) {
	table := tableOf("t")
	r.write(r.insert(table, 1, "a"))
	before := r.confirmed()
	r.input.TurnsAway = true
	r.write(r.insert(table, 2, "behind a hole"))
	assert.Equal(r.t, []string{"1=a"}, r.rows(table))
	assert.Equal(r.t, []outputtest.Receipt{before}, r.stored(r.input.Identity))
}

func testNoStepBack(r *trial) {
	table := tableOf("t")
	old := r.insert(table, 1, "old")
	r.write(old)
	r.write(r.change(table, change.Update, 1, "new", ""))
	r.restart()
	r.write(old)
	assert.Equal(r.t, []string{"1=new"}, r.rows(table))
}

func testExtend(r *trial) {
	table := tableOf("t")
	r.write(r.insert(table, 1, "a"))
	stale := r.confirmed()
	r.write(r.insert(table, 2, "a"))
	current := r.confirmed()
	name, _, _ := r.input.Receipts()
	destination, found := r.output.Destination(name)
	require.True(r.t, found)

	stale.Through = outputtest.Position(100)
	require.NoError(r.t, destination.Extend(r.t.Context(), r.input.Identity, []outputtest.Receipt{stale}))
	assert.Equal(r.t, []outputtest.Receipt{current}, r.stored(r.input.Identity))
	current.Through = outputtest.Position(50)
	require.NoError(r.t, destination.Extend(r.t.Context(), r.input.Identity, []outputtest.Receipt{current}))
	assert.Equal(r.t, []outputtest.Receipt{current}, r.stored(r.input.Identity))
}
