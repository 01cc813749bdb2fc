// Package postgres adds the cdc_postgres output and the postgres cache.
//
// A batch goes one way through the output. route.go finds each message's table. transaction.go reads those
// tables' receipts, while decode.go turns the messages into rows. writer.go hands each row to its table's layout:
// replica.go, history.go, keyless.go or versions.go. Before a layout writes, evolve.go and identity.go make the table fit.
// The receipts go with the commit.
package postgres
