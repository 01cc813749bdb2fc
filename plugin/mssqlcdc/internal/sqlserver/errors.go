package sqlserver

import (
	"cmp"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"

	mssql "github.com/microsoft/go-mssqldb"

	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/stop"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/window"
)

// The server's error numbers that have a meaning here.
const (
	errInvalidColumn    = 207
	errInvalidObject    = 208
	errDenied           = 229
	errColumnDenied     = 230
	errOutsideWindow    = 313
	errDeadlock         = 1205
	errLockTimeout      = 1222
	errCannotOpenDB     = 4060
	errCDCNotEnabled    = 22901
	firstResourceErrors = 17 // severity
)

// passingErrors go away by themselves.
var passingErrors = []int32{
	615, 926, errCannotOpenDB, 4221, 40197, 40501, 40613, 49918, 49919, 49920, // Azure reconfiguration and throttling
	10928, 10929, 1204, 8645, 8651, // resource limits
	errDeadlock, errLockTimeout, 601, // 601: rows moved under a scan
	3947, 3948, 3950, 3953, 3957, 3966, 982, 988, // row versions and replica state
	921, 922, 927, 941, 952, 976, 978, 983, 6005, 18401, // start-up, restore and failover
}

// damageErrors are as severe as a lack of resources, but report damaged data, which waiting does not mend.
var damageErrors = []int32{211, 605, 608, 644, 669, 682, 823, 824, 825, 829, 832, 2511, 5180, 5242, 5243, 7102, 7105, 8646, 9100}

// Unavailable is a failure of the network or the server that waiting can mend.
type Unavailable struct {
	cause   string
	blocked bool
	// answered tells that the server has sent the error, so the connection may still work.
	answered bool
}

func (e *Unavailable) Error() string { return e.cause }

// Blocked reports whether a statement gave way to another session's lock.
func Blocked(err error) bool {
	unavailable, ok := errors.AsType[*Unavailable](err)
	return ok && unavailable.blocked
}

// refusal is an error that the server raised for a statement.
type refusal struct{ mssql.Error }

func (e refusal) String() string {
	// The last error is often only "the statement has been terminated".
	all := e.All
	if len(all) == 0 {
		all = []mssql.Error{e.Error}
	}
	texts := make([]string, len(all))
	for i, each := range all {
		texts[i] = fmt.Sprintf("%s (Msg %d)", strings.Join(strings.Fields(each.Message), " "), each.Number)
	}
	return strings.Join(texts, "; ")
}

func (e refusal) has(numbers ...int32) bool {
	return slices.Contains(numbers, e.Number) ||
		slices.ContainsFunc(e.All, func(each mssql.Error) bool { return slices.Contains(numbers, each.Number) })
}

type statementError struct{ refusal refusal }

func (e statementError) Error() string { return "the server answered: " + e.refusal.String() }

// named puts the table's name before an error of one of its requests. A stop already has it.
func (s *Source) named(err error) error {
	if _, final := errors.AsType[*stop.Error](err); final || err == nil {
		return err
	}
	return cmp.Or(s.explainFailedCondition(err), fmt.Errorf("%s.%s (%s): %w", s.Schema, s.Table, s.Name, err))
}

// raised reports whether the server refused a statement with one of the numbers.
func raised(err error, numbers ...int32) bool {
	refused, ok := errors.AsType[statementError](err)
	return ok && refused.refusal.has(numbers...)
}

// classify sorts an error that the driver returned for a request.
func classify(err error) error {
	raw, fromServer := errors.AsType[mssql.Error](err)
	refused := refusal{raw}
	switch {
	case !fromServer:
		return &Unavailable{cause: "the connection to the server failed: " + err.Error()}
	case refused.has(errOutsideWindow):
		// Its own text, about a number of arguments, only misleads.
		return window.ErrMoved
	case refused.has(damageErrors...):
		return statementError{refused}
	case refused.has(passingErrors...), raw.Class >= firstResourceErrors:
		return &Unavailable{cause: "the server is busy or restarting: " + refused.String(), blocked: refused.has(errDeadlock, errLockTimeout), answered: true}
	}
	return statementError{refused}
}

// explainLogin sorts an error that the driver returned for a new connection.
func (s *Server) explainLogin(err error, networkWorked bool) error {
	raw, fromServer := errors.AsType[mssql.Error](err)
	refused := refusal{raw}
	cause := strings.Join(strings.Fields(err.Error()), " ")
	if fromServer {
		cause = refused.String()
	}

	// The driver flattens TLS errors into text.
	switch host := s.config.Host; {
	case !fromServer && brokenHandshake.MatchString(cause):
		return s.explainBrokenHandshake(cause)
	case s.loggedIn.Load():
	case refused.has(errCannotOpenDB):
		return stop.Faultf("cannot open the database %q on %s: %s. Check the name in connection_string, and that the login has a user there: "+
			"CREATE USER %[4]s FOR LOGIN %[4]s;", s.config.Database, host, cause, QuoteName(s.config.User))
	case fromServer && !refused.has(passingErrors...) && raw.Class < firstResourceErrors:
		return stop.Faultf("%s refused the login: %s. Check the user and password in connection_string. "+
			"In a URL, percent-encode special characters; in the other forms, put a password with ; in \"quotes\" (ODBC and JDBC: {braces}).", host, cause)
	case strings.Contains(cause, "negative serial number"):
		// Go refuses to read such a certificate, so trusting it does not help.
		return stop.Faultf("the certificate of %s cannot be read: %s. An older SQL Server can make such a one for itself when it starts. "+
			"Give the server a certificate of your own, or set the environment variable GODEBUG=x509negativeserial=1 for this program.", host, cause)
	case strings.Contains(cause, "certificate"):
		return stop.Faultf("the certificate of %s is not trusted: %s. Add certificate=<your CA's .pem file> to connection_string, "+
			"or TrustServerCertificate=true to encrypt without checking whom you talk to.", host, cause)
	case strings.Contains(cause, "does not support encryption"), strings.Contains(cause, "tls: "):
		return stop.Faultf("cannot encrypt the connection to %s: %s. Set up TLS 1.2 or later on the server, "+
			"or add encrypt=disable to connection_string to send the password and the rows in clear text.", host, cause)
	case !fromServer && networkWorked:
		return stop.Faultf("cannot sign in to %s: %s. Check the fedauth, authenticator and krb5 settings in connection_string.", host, cause)
	}
	return &Unavailable{cause: fmt.Sprintf("cannot connect to %s: %s", s.config.Host, cause)}
}

// brokenHandshake matches what a server does that finds no signature or version to agree on: Windows hangs up, and others say so.
var brokenHandshake = regexp.MustCompile(`TLS Handshake failed.*(EOF|connection reset|forcibly closed|handshake failure|signature algorithm)`)

// mostBrokenHandshakes allows for a server that hangs up because it is restarting.
const mostBrokenHandshakes = 4

func (s *Server) explainBrokenHandshake(cause string) error {
	explained := fmt.Sprintf("%s broke off the TLS handshake: %s. If that lasts, the server probably signs with SHA-1, which Go refuses; the certificate "+
		"that SQL Server 2016 makes for itself is such a one. Give the server a SHA-256 certificate, or set the environment variable "+
		"GODEBUG=tlssha1=1 for this program. A server without TLS 1.2 also needs tlsmin=1.0 in connection_string", s.config.Host, cause)
	if !s.loggedIn.Load() && s.brokenHandshakes.Add(1) >= mostBrokenHandshakes {
		return stop.Faultf("%s.", explained)
	}
	return &Unavailable{cause: explained}
}
