package sink

import (
	"testing"

	"github.com/redpanda-data/benthos/v4/public/service"
	"github.com/stretchr/testify/assert"

	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/change"
)

func TestOnlyWhatIsStillANoticeIsPassedOver(t *testing.T) {
	const begin, row = `{"op":"begin"}`, `{"op":"insert","after":{"id":1}}`
	for _, each := range []struct {
		op     change.Op
		body   string
		passed bool
	}{
		{change.Begin, begin, true},
		{change.Begin, `{"status":"BEGIN"}`, true},
		{change.Commit, `{"status":"END"}`, true},
		{change.Insert, `{"op":"begin","status":"END"}`, false},
		{change.Begin, begin + "\n" + row, false},
		{change.Begin, "[" + begin + "," + row + "]", false},
	} {
		message := service.NewMessage([]byte(each.body))
		message.MetaSet(change.MetaOperation, string(each.op))
		batch := service.MessageBatch{message}
		assert.Equal(t, each.passed, len(withoutTransactions(batch)) == 0, each.body)
		assert.Same(t, message, batch[0])
	}
}
