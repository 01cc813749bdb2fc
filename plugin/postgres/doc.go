// Package postgres adds the cdc_postgres output and the postgres cache.
//
// A batch goes one way through the output: decode.go turns messages into rows,
// transaction.go gathers them by table, evolve.go makes each table fit them, and
// statements.go writes them.
package postgres
