package sqlserver

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"net"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/microsoft/go-mssqldb/msdsn"
)

const dsnForms = "write sqlserver://user:password@host:1433?database=name or server=host;user id=user;password=…;database=name"

// parseDSN reads a connection string of any form into the driver's settings, and counts the keywords that it does not know.
// Its errors never quote the string: a typo can move the password into any part of it.
func parseDSN(dsn string) (given parameters, unknown int, err error) {
	kind, settings, err := splitDSN(strings.TrimSpace(dsn))
	if err != nil {
		return nil, 0, err
	}
	return translate(kind, settings)
}

// withDefaults returns the settings to connect with.
func withDefaults(given map[string]string) map[string]string {
	// Left alone, the driver sends rows in clear text and trusts any certificate.
	settings := map[string]string{msdsn.Encrypt: "true", msdsn.AppName: "mssql_cdc"}
	// This is the size that Microsoft's own drivers ask for. Ours would ask for half, and the server's memory is best at up to 8,060.
	settings[msdsn.PacketSize] = "8000"
	maps.Copy(settings, given)
	delete(settings, msdsn.ConnectionTimeout) // the dialer keeps its own time
	return settings
}

// formatDSN writes settings in the ODBC form, the only one that can hold any value.
func formatDSN(settings map[string]string) string {
	var pairs []string
	for _, key := range slices.Sorted(maps.Keys(settings)) {
		value := settings[key]
		if !plainValue.MatchString(value) {
			value = "{" + strings.ReplaceAll(value, "}", "}}") + "}"
		}
		pairs = append(pairs, key+"="+value)
	}
	return odbcPrefix + strings.Join(pairs, ";")
}

var plainValue = regexp.MustCompile(`^[\w.@/\\-]+$`)

// secrets maps the settings that hold one to a name for its environment variable.
var secrets = map[string]string{
	msdsn.Password: "MSSQL_PASSWORD", msdsn.ChangePassword: "MSSQL_NEW_PASSWORD", "clientassertion": "MSSQL_CLIENT_ASSERTION",
	"userassertion": "MSSQL_USER_ASSERTION", "systemtoken": "MSSQL_SYSTEM_TOKEN",
}

// Template returns the connection string with a reference to an environment variable for each secret, and their names.
func (s *Server) Template() (dsn string, variables []string) {
	settings := maps.Clone(s.given)
	for key := range settings {
		if variable, secret := secrets[key]; secret {
			// The NUL keeps formatDSN from doubling the reference's brace.
			settings[key], variables = "${"+variable+"\x00", append(variables, variable)
		}
	}
	slices.Sort(variables)
	return strings.ReplaceAll(formatDSN(settings), "\x00", "}"), variables
}

// Address returns host:port, or host\instance where the port is looked up, in lower case. It is the same in every form of string.
func (s *Server) Address() string {
	host := strings.ToLower(s.config.Host)
	if s.config.Port == 0 && s.config.Instance != "" {
		return host + `\` + strings.ToLower(s.config.Instance)
	}
	return net.JoinHostPort(host, strconv.FormatUint(cmp.Or(s.config.Port, defaultPort), 10))
}

const defaultPort = 1433

// Ignored warns of keywords in the connection string that no driver is known to have. It is "" if there are none.
func (s *Server) Ignored() string {
	if s.unknownKeywords == 0 {
		return ""
	}
	return fmt.Sprintf("connection_string has unknown keywords (%d), which have no effect. They are not shown, since one may be part of a password: "+
		`put a password with ; in "quotes" (ODBC and JDBC: {braces}).`, s.unknownKeywords)
}

var fromFirstValue = regexp.MustCompile(`(?s) ?['"].*`)

// withoutValues keeps the part of a driver's parse error that names the setting.
func withoutValues(err error) error {
	if file, ok := errors.AsType[*fs.PathError](err); ok {
		return errors.New("its certificate file cannot be read: " + file.Error())
	}
	cause := fromFirstValue.ReplaceAllString(err.Error(), "")
	if strings.HasPrefix(cause, "cannot") {
		cause = "serverCertificate cannot be combined with certificate or hostNameInCertificate"
	}
	return errors.New(cause + ": " + dsnForms)
}
