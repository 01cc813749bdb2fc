package sinktest

import (
	"fmt"

	"github.com/redpanda-data/benthos/v4/public/service"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/change"
)

// transactionNotice names the table in its text, which the input does not, so that Target.Read would find it.
func (r *trial) transactionNotice(table change.Table, op change.Op) *service.Message {
	lsn := fmt.Sprintf("0x%020X", r.position+1)
	notice := r.message(table, op, fmt.Sprintf(`"lsn":%q,"commit_time":"2027-01-02T09:15:00.123Z"`, lsn))
	notice.MetaSet(change.MetaLSN, lsn)
	return notice
}

func testTransactions(r *trial) {
	table := tableOf("t")
	table.Stream.Transactions = true
	r.write(r.transactionNotice(table, change.Begin), r.insert(table, 1, "a"), r.transactionNotice(table, change.Commit))
	r.write(r.transactionNotice(table, change.Begin), r.transactionNotice(table, change.Commit))

	mend := r.target.Break()
	again, err := r.output.Write(service.MessageBatch{r.transactionNotice(table, change.Begin), r.insert(table, 2, "b"), r.transactionNotice(table, change.Commit)})
	require.Error(r.t, err)
	mend()
	r.deliver(again)
	assert.Equal(r.t, []string{"1=a", "2=b"}, r.rows(table))

	var notices []change.Op
	for _, record := range r.target.Read(table) {
		if record.Op.IsNotice() {
			notices = append(notices, record.Op)
		}
	}
	if r.subject.WritesTransactions {
		assert.Equal(r.t, []change.Op{change.Begin, change.Commit, change.Begin, change.Commit, change.Begin, change.Commit}, notices)
	} else {
		assert.Empty(r.t, notices)
	}
}
