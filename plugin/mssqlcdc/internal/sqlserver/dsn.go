package sqlserver

import (
	"errors"
	"io/fs"
	"net/url"
	"regexp"
	"strings"
	"time"

	"github.com/microsoft/go-mssqldb/msdsn"
)

const (
	urlPrefix  = "sqlserver://"
	odbcPrefix = "odbc:"
	dsnForms   = "write sqlserver://user:password@host:1433?database=name or server=host;user id=user;password=…;database=name"
)

var strayPassword = regexp.MustCompile(`(?i)(password|pwd)\s*=`)

// parseDSN reads a connection string. Its errors never quote the string: a typo
// can move the password into any part of it.
func parseDSN(dsn string) (msdsn.Config, error) {
	dsn = strings.TrimSpace(dsn)
	for _, prefix := range []string{urlPrefix, odbcPrefix} {
		if len(dsn) >= len(prefix) && strings.EqualFold(dsn[:len(prefix)], prefix) {
			dsn = prefix + dsn[len(prefix):]
		}
	}
	if strings.HasPrefix(dsn, urlPrefix) && !wellFormedURL(dsn) {
		return msdsn.Config{}, errors.New("it is not a valid URL: check the port, and percent-encode these characters " +
			"in the password: @ as %40, / as %2F, ? as %3F, # as %23, % as %25, ; as %3B, space as %20")
	}

	config, err := msdsn.Parse(dsn)
	for key, value := range config.Parameters {
		if key != msdsn.Password && strayPassword.MatchString(value) {
			return msdsn.Config{}, errors.New("the separator before the password is missing: use ; between settings, or & in a URL")
		}
	}
	if err != nil {
		return msdsn.Config{}, withoutValues(err)
	}
	// The driver would take any text without a server for localhost.
	if config.Parameters[msdsn.Server] == "" {
		return msdsn.Config{}, errors.New("it names no server: " + dsnForms)
	}
	if _, chosen := config.Parameters[msdsn.Encrypt]; !chosen {
		// Left alone, the driver sends rows in clear text and trusts any certificate.
		return parseDSN(withEncryption(dsn))
	}

	if _, chosen := config.Parameters[msdsn.AppName]; !chosen {
		config.AppName = "mssql_cdc"
	}
	// The encoders rely on values arriving as the server stores them.
	config.Encoding = msdsn.EncodeParameters{Timezone: time.UTC}
	return config, nil
}

// wellFormedURL also refuses URLs that parse, but with a piece of an unescaped
// password as the host, path or query.
func wellFormedURL(dsn string) bool {
	parsed, err := url.Parse(dsn)
	if err != nil || strings.Contains(dsn, "#") || strings.Contains(parsed.Path, "@") {
		return false
	}
	query, err := url.ParseQuery(parsed.RawQuery)
	if err != nil {
		return false
	}
	for key, values := range query {
		mayHoldAt := strings.EqualFold(key, msdsn.UserID) || strings.EqualFold(key, msdsn.Password) || strings.EqualFold(key, msdsn.ServerSpn)
		if !mayHoldAt && strings.Contains(key+values[0], "@") {
			return false
		}
	}
	return true
}

func withEncryption(dsn string) string {
	const setting = msdsn.Encrypt + "=true"
	switch {
	case strings.HasPrefix(dsn, odbcPrefix):
		return odbcPrefix + setting + ";" + dsn[len(odbcPrefix):]
	case !strings.HasPrefix(dsn, urlPrefix):
		return setting + ";" + dsn
	case strings.Contains(dsn, "?"):
		return dsn + "&" + setting
	}
	return dsn + "?" + setting
}

var quotedValue = regexp.MustCompile(`(?s) ?['"].*| character .*`)

// withoutValues keeps the part of a driver's parse error that names the setting.
func withoutValues(err error) error {
	if file, ok := errors.AsType[*fs.PathError](err); ok {
		return errors.New("its certificate file cannot be read: " + file.Error())
	}
	cause := quotedValue.ReplaceAllString(err.Error(), "")
	switch word, _, _ := strings.Cut(cause, " "); word {
	case "key":
		cause = "a setting is given twice"
	case "unexpected":
		cause = "a { or = is out of place"
	case "cannot":
		cause = "serverCertificate cannot be combined with certificate or hostNameInCertificate"
	}
	return errors.New(cause + ": " + dsnForms)
}
