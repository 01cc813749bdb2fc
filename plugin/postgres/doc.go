// Package postgres adds the cdc_postgres output and the postgres cache.
package postgres
