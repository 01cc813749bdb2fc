package postgres

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"regexp"
	"strings"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/redpanda-data/benthos/v4/public/service"
)

const (
	fieldDSN       = "dsn"
	connectTimeout = 10 * time.Second
)

func dsnField() *service.ConfigField {
	return service.NewStringField(fieldDSN).Secret().
		Description("The database, as a URL or in libpq's `keyword=value` form.").
		Example("postgres://writer:password@warehouse:5432/shop?sslmode=verify-full")
}

// strayAt matches a URL whose password has a bare @ or /. Part of it would pass for the host or database, which errors quote.
var strayAt = regexp.MustCompile(`^postgres(ql)?://[^?]*[@/][^?]*@`)

// newPool does not connect yet.
func newPool(conf *service.ParsedConfig) (*pgxpool.Pool, error) {
	dsn, err := conf.FieldString(fieldDSN)
	if err != nil {
		return nil, err
	}
	config, err := pgxpool.ParseConfig(dsn)
	// The parser's error may quote the password, and it takes an empty string for the local server.
	if err != nil || strings.TrimSpace(dsn) == "" || strayAt.MatchString(dsn) {
		return nil, errors.New("dsn is not valid: write postgres://user:password@host:5432/database, percent-encode the password, " +
			"and check the parameters and any files that they name")
	}
	conn := config.ConnConfig
	conn.ConnectTimeout = cmp.Or(conn.ConnectTimeout, connectTimeout)
	conn.RuntimeParams["client_encoding"] = "UTF8"
	conn.RuntimeParams["application_name"] = cmp.Or(conn.RuntimeParams["application_name"], "mssql_cdc")
	// Prepared statements would go stale as tables change, and some poolers lack them.
	conn.DefaultQueryExecMode = pgx.QueryExecModeExec
	return pgxpool.NewWithConfig(context.Background(), config)
}

// dataException is the class of the errors about a value, which they quote.
const dataException = "22"

// sqlState is empty for an error that does not come from the server.
func sqlState(err error) string {
	if refusal, ok := errors.AsType[*pgconn.PgError](err); ok {
		return refusal.Code
	}
	return ""
}

// quoted matches from the first quotation mark to the last, in any of the server's languages.
var quoted = regexp.MustCompile(`(?s)["«»„“”].*["«»„“”]`)

// explain takes row values out of the server's error, and adds the remedy.
func explain(err error) error {
	refusal, ok := errors.AsType[*pgconn.PgError](err)
	if !ok {
		return err
	}
	message, remedy := refusal.Message, ""
	switch code := refusal.Code; {
	case strings.HasPrefix(code, dataException):
		message, remedy = quoted.ReplaceAllString(message, `"…"`), ". Change the column's type, or the value in a mapping"
	case strings.HasPrefix(code, "P0"):
		message, remedy = "a trigger raised an error", ". Its text is in Postgres's log"
	case strings.HasPrefix(code, "23"):
		remedy = ". Drop or relax that constraint"
	case code == "42501":
		remedy = ". Grant the user in dsn that right"
	}
	return fmt.Errorf("%s (SQLSTATE %s)%s", message, refusal.Code, remedy)
}
