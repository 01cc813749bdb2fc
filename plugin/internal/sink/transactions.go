package sink

import (
	"slices"

	"github.com/redpanda-data/benthos/v4/public/service"
	"github.com/tidwall/gjson"

	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/change"
)

// TransactionWriter is an output that has a place for begin and commit notices. Reporting keeps them from every other.
type TransactionWriter interface {
	WritesTransactions()
}

// withoutTransactions leaves the batch as it is, since other outputs may have it too.
func withoutTransactions(batch service.MessageBatch) service.MessageBatch {
	if !slices.ContainsFunc(batch, isTransactionNotice) {
		return batch
	}
	return slices.DeleteFunc(slices.Clone(batch), isTransactionNotice)
}

// isTransactionNotice asks the text too. The archive processor gives a whole batch of rows the metadata of its first message.
func isTransactionNotice(message *service.Message) bool {
	operation, _ := message.MetaGet(change.MetaOperation)
	if !change.Op(operation).IsTransaction() {
		return false
	}
	body, err := message.AsBytes()
	if err != nil || !gjson.ValidBytes(body) {
		return false
	}
	status := gjson.GetBytes(body, "status").Str
	return status == "BEGIN" || status == "END" || gjson.GetBytes(body, "op").Str == operation
}
