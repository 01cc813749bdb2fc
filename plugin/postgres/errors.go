package postgres

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5/pgconn"

	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/internal/sink"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/change"
)

// The SQLSTATE codes, and classes of them, that get a treatment of their own.
const (
	featureNotSupported   = "0A000"
	dataException         = "22"
	untranslatable        = "22P05"
	constraintViolation   = "23"
	readOnlyTransaction   = "25006"
	invalidAuthorization  = "28"
	unknownDatabase       = "3D000"
	insufficientPrivilege = "42501"
	undefinedTable        = "42P01"
	outOfMemory           = "53200"
	limitExceeded         = "54000"
	lockNotAvailable      = "55P03"
)

var (
	// unreachableStates are those of a server that is stopping, starting, full or a standby, or that has ended an idle session.
	unreachableStates = []string{"08", "57P", "53300", readOnlyTransaction, "25P03"}
	// passingStates are those of a fault that may pass by itself, such as a deadlock or a full disk.
	passingStates = []string{"08", "25", "40", "53", "55006", lockNotAvailable, "57", "58", "XX"}
	// statementStates are those of a fault in a statement, whatever its rows. A trigger can raise any other for a row.
	statementStates = []string{"0A", invalidAuthorization, "2B", "3D", "3F", "42", "54001", "54011", "55"}
)

// sqlState is empty for an error that does not come from the server.
func sqlState(err error) string {
	if refusal, ok := errors.AsType[*pgconn.PgError](err); ok {
		return refusal.Code
	}
	return ""
}

// hasState takes codes, or their first characters.
func hasState(err error, states ...string) bool {
	state := sqlState(err)
	return slices.ContainsFunc(states, func(prefix string) bool { return strings.HasPrefix(state, prefix) })
}

// isUnreachable reports whether a new connection, perhaps later, could work.
func isUnreachable(err error) bool {
	switch {
	case err == nil, isTLSRefusal(err):
		return false
	case sqlState(err) != "":
		return hasState(err, unreachableStates...)
	}
	_, network := errors.AsType[net.Error](err)
	causes := []error{io.EOF, io.ErrUnexpectedEOF, context.DeadlineExceeded, pgconn.ErrConnClosed, pgconn.ErrReadOnlyConnection, errSilent}
	return network || slices.ContainsFunc(causes, func(cause error) bool { return errors.Is(err, cause) })
}

func isTLSRefusal(err error) bool {
	_, unverified := errors.AsType[*tls.CertificateVerificationError](err)
	// pgx has no type for this one.
	return unverified || strings.Contains(err.Error(), "server refused TLS connection")
}

// isLasting reports whether only a person can mend what Postgres, or the way to it, refuses.
func isLasting(err error) bool {
	if sqlState(err) != "" {
		return !hasState(err, passingStates...)
	}
	return isTLSRefusal(err)
}

// isAboutRow reports whether Postgres might take the statement with other rows.
func isAboutRow(err error) bool {
	refusal, ok := errors.AsType[*pgconn.PgError](err)
	if !ok || !isLasting(err) {
		return false
	}
	return isRaised(refusal) || !hasState(err, statementStates...)
}

// isRaised reports whether a user's function chose the text, which may then quote anything.
func isRaised(refusal *pgconn.PgError) bool {
	return refusal.Routine == "exec_stmt_raise" || strings.HasPrefix(refusal.Code, "P0")
}

// failure returns the error of a batch for one that came from Postgres, or from the way to it.
// The source is nil unless one table is at fault.
func failure(source *change.Table, position string, err error) error {
	if isLasting(err) {
		return sink.Refuse(source, position, err)
	}
	return sink.Fail(source, position, err)
}

// explained is an error with the remedy, and without row values.
type explained struct {
	text  string
	cause error
}

func (e *explained) Error() string { return e.text }
func (e *explained) Unwrap() error { return e.cause }

// Unreachable tells the input whether to wait for a cache.
func (e *explained) Unreachable() bool { return isUnreachable(e.cause) }

const encodingRemedy = "Use a database that was created with ENCODING 'UTF8'"

// explain takes row values out of an error, and adds the remedy.
func explain(err error) error {
	if err == nil {
		return nil
	}
	if _, connecting := errors.AsType[*pgconn.ConnectError](err); connecting {
		return &explained{strings.Join(strings.Fields(err.Error()), " ") + ". " + connectRemedy(err), err}
	}
	refusal, ok := errors.AsType[*pgconn.PgError](err)
	if !ok {
		return &explained{err.Error(), err}
	}
	message, remedy := refusal.Message, ""
	switch {
	case isRaised(refusal):
		message, remedy = "a trigger raised an error", "Its text is in Postgres's log"
	case hasState(err, untranslatable):
		message, remedy = "the database's encoding lacks a character of the source's", encodingRemedy
	case hasState(err, dataException):
		message, remedy = sink.WithoutQuoted(message), "Change the column's type, or the value in a mapping"
	case hasState(err, constraintViolation):
		remedy = "Drop or relax that constraint"
	case hasState(err, insufficientPrivilege):
		remedy = "Grant the user in dsn that right"
	case hasState(err, limitExceeded):
		remedy = "Postgres keeps a row's numbers and dates in 8 kB, and a key in 2.7 kB. Leave some columns out with exclude_columns on the input"
	case hasState(err, outOfMemory):
		remedy = "The next try has fewer tables in each transaction. If this lasts, raise max_locks_per_transaction"
	case hasState(err, readOnlyTransaction):
		remedy = connectRemedy(pgconn.ErrReadOnlyConnection)
	case hasState(err, featureNotSupported) && refusal.Detail != "":
		// It names the view that keeps a column from being altered.
		message, remedy = message+": "+refusal.Detail, "Drop that view, and create it again once the batch is written"
	}
	text := fmt.Sprintf("%s (SQLSTATE %s)", message, refusal.Code)
	if remedy != "" {
		text += ". " + remedy
	}
	return &explained{text, err}
}

func connectRemedy(err error) string {
	switch {
	case isTLSRefusal(err):
		return "The connection to another machine uses verified TLS by default. In dsn, give the server's authority as sslrootcert=<file>; " +
			"or set sslmode=require to leave the certificate unchecked, or sslmode=disable to send rows in clear text"
	case hasState(err, invalidAuthorization):
		return "Check the user and password in dsn, and the server's pg_hba.conf"
	case hasState(err, unknownDatabase):
		return "Create the database, or name another in dsn"
	case errors.Is(err, pgconn.ErrReadOnlyConnection):
		return "List the host that takes writes in dsn; it may have several"
	}
	return "Check dsn, and that Postgres is up"
}
