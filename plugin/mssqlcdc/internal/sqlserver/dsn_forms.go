package sqlserver

import (
	"errors"
	"net/url"
	"regexp"
	"slices"
	"strings"

	"github.com/microsoft/go-mssqldb/msdsn"
)

// This file splits each form of connection string by its own grammar. What the keywords mean is the same in all.

// setting is a keyword and its value, as written.
type setting struct{ keyword, value string }

// form is a kind of connection string.
type form int

const (
	// goDriver is the driver's own URL, and its list that starts with odbc:.
	goDriver form = iota
	adoNet
	odbc
	jdbc
	sqlAlchemy
)

const (
	urlPrefix  = "sqlserver://"
	odbcPrefix = "odbc:"
)

var (
	// jdbcURL also takes jTDS's spelling, which has the database as its path.
	jdbcURL = regexp.MustCompile(`(?is)^jdbc:(?:jtds:)?sqlserver://([^;/]*)(?:/([^;]*))?(?:;(.*))?$`)
	// Prisma writes a JDBC URL without its "jdbc:".
	prismaURL     = regexp.MustCompile(`(?i)^sqlserver://[\w.\\-]+(:\d+)?;(database|databaseName|initial catalog|user)=`)
	sqlAlchemyURL = regexp.MustCompile(`(?is)^mssql(?:\+(\w+))?://(?:([^:/]*)(?::([^@]*))?@)?([^/?]*)(?:/([^?]*))?(?:\?(.*))?$`)
	otherURL      = regexp.MustCompile(`^[\w+:.-]+://`)

	// Each of these takes a quoted value, and the ; behind it, off the front of a list.
	quotedValue = regexp.MustCompile(`^\s*("(?:[^"]|"")*"|'(?:[^']|'')*')\s*(?:;|$)`)
	bracedValue = regexp.MustCompile(`^\s*(\{(?:[^}]|\}\})*\})\s*(?:;|$)`)

	errBadURL = errors.New("it is not a valid URL: check the port, and percent-encode these characters " +
		"in the password: @ as %40, / as %2F, ? as %3F, # as %23, % as %25, ; as %3B, space as %20")
	errBadBraces = errors.New("a { or } is out of place: put the whole value in braces, and write each } in it twice")
	errNamesDSN  = errors.New("it names no server: without a database in its path, such a URL names an ODBC data source. " +
		"Write mssql+pyodbc://user:password@host:1433/database")
)

// splitDSN returns a string's settings. Where a keyword is repeated, the one that counts comes last.
func splitDSN(dsn string) (form, []setting, error) {
	var settings []setting
	var err error
	kind := goDriver
	switch {
	case jdbcURL.MatchString(dsn):
		kind = jdbc
		settings, err = splitJDBC(dsn)
	case prismaURL.MatchString(dsn):
		kind = jdbc
		settings, err = splitJDBC("jdbc:" + dsn)
	case hasPrefixFold(dsn, urlPrefix):
		settings, err = splitURL(dsn)
	case sqlAlchemyURL.MatchString(dsn):
		kind = sqlAlchemy
		settings, err = splitSQLAlchemy(dsn)
	case hasPrefixFold(dsn, odbcPrefix):
		settings, err = splitBraced(dsn[len(odbcPrefix):])
	case otherURL.MatchString(dsn):
		err = errors.New("it is a URL, but not one of SQL Server: start it with sqlserver://, jdbc:sqlserver:// or mssql+pyodbc://")
	case isODBC(dsn):
		kind = odbc
		settings, err = splitODBC(dsn)
	default:
		kind, settings = adoNet, splitList(dsn, quotedValue)
	}
	return kind, settings, err
}

func hasPrefixFold(text, prefix string) bool {
	return len(text) >= len(prefix) && strings.EqualFold(text[:len(prefix)], prefix)
}

var bracedPwd = regexp.MustCompile(`(?i)(^|;)\s*pwd\s*=\s*\{`)

// isODBC tells the two kinds of list apart. To ADO.NET the braces of Pwd={pw} would be part of the password.
func isODBC(list string) bool {
	settings := splitList(list, quotedValue)
	has := func(keyword string) bool {
		return slices.ContainsFunc(settings, func(s setting) bool { return squeeze(s.keyword) == keyword })
	}
	return has("driver") || has("pwd") && bracedPwd.MatchString(list)
}

// splitList reads keyword=value;keyword=value. Inside a quoted value, the closing mark is written twice.
func splitList(list string, quoted *regexp.Regexp) (settings []setting) {
	for list != "" {
		item, rest, _ := strings.Cut(list, ";")
		keyword, value, hasValue := strings.Cut(item, "=")
		value = strings.TrimSpace(value)
		if hasValue {
			from := list[len(keyword)+1:]
			if match := quoted.FindStringSubmatch(from); match != nil {
				inner, mark := match[1][1:len(match[1])-1], match[1][len(match[1])-1:]
				value, rest = strings.ReplaceAll(inner, mark+mark, mark), from[len(match[0]):]
			} else if quoted == bracedValue && strings.HasPrefix(value, "{") {
				return nil
			}
		}
		if strings.TrimSpace(item) != "" {
			settings = append(settings, setting{keyword, value})
		}
		list = rest
	}
	return settings
}

func splitBraced(list string) ([]setting, error) {
	settings := splitList(list, bracedValue)
	if settings == nil && strings.Contains(list, "{") {
		return nil, errBadBraces
	}
	return settings, nil
}

// splitODBC reverses the list, since ODBC takes the first of a repeated keyword.
func splitODBC(list string) ([]setting, error) {
	settings, err := splitBraced(list)
	slices.Reverse(settings)
	return settings, err
}

func splitJDBC(dsn string) ([]setting, error) {
	match := jdbcURL.FindStringSubmatch(dsn)
	address, database, list := match[1], match[2], match[3]
	if strings.ContainsAny(address+database, "@?") {
		return nil, errors.New("a JDBC URL has its settings behind semicolons: write jdbc:sqlserver://host:1433;databaseName=name;user=user;password=…")
	}
	settings, err := splitBraced(list)
	return append([]setting{{msdsn.Server, address}, {msdsn.Database, database}}, settings...), err
}

func splitURL(dsn string) ([]setting, error) {
	// The other tests refuse URLs that parse, but with a piece of an unescaped password as the host, path or query.
	parsed, err := url.Parse(dsn)
	if err != nil || strings.Contains(dsn, "#") || strings.Contains(parsed.Path, "@") {
		return nil, errBadURL
	}
	if _, err := url.ParseQuery(parsed.RawQuery); err != nil {
		return nil, errBadURL
	}
	password, _ := parsed.User.Password()
	settings := slices.DeleteFunc([]setting{
		{msdsn.Server, parsed.Hostname()}, {msdsn.Port, parsed.Port()}, {instanceName, strings.TrimPrefix(parsed.Path, "/")},
		{msdsn.UserID, parsed.User.Username()}, {msdsn.Password, password},
	}, func(s setting) bool { return s.value == "" })

	for _, next := range splitQuery(parsed.RawQuery) {
		meaning := meaningOf(next.keyword)
		if strings.Contains(next.keyword+next.value, "@") && !slices.Contains(mayHoldAt, meaning) {
			return nil, errBadURL
		}
		if slices.ContainsFunc(settings, func(earlier setting) bool { return meaningOf(earlier.keyword) == meaning }) {
			return nil, errors.New("a setting is given twice: take one of them out")
		}
		settings = append(settings, setting{next.keyword, unescape(url.QueryUnescape, next.value)})
	}
	return settings, nil
}

var mayHoldAt = []string{msdsn.UserID, msdsn.Password, msdsn.ServerSpn}

// splitQuery leaves the values escaped.
func splitQuery(query string) (settings []setting) {
	for item := range strings.SplitSeq(query, "&") {
		if keyword, value, _ := strings.Cut(item, "="); item != "" {
			settings = append(settings, setting{unescape(url.QueryUnescape, keyword), value})
		}
	}
	return settings
}

var percentEscapes = regexp.MustCompile(`%[0-9A-Fa-f]{2}|\+`)

// unescape leaves a % alone that starts no escape, as Python does.
func unescape(decode func(string) (string, error), text string) string {
	return percentEscapes.ReplaceAllStringFunc(text, func(escape string) string {
		decoded, _ := decode(escape) // the pattern admits only valid ones
		return decoded
	})
}

func splitSQLAlchemy(dsn string) ([]setting, error) {
	match := sqlAlchemyURL.FindStringSubmatch(dsn)
	dialect, user, password, address, database, query := match[1], match[2], match[3], match[4], match[5], match[6]
	if strings.Contains(address+database, "@") {
		return nil, errBadURL
	}
	settings := []setting{
		{msdsn.Server, unescape(url.PathUnescape, address)}, {msdsn.Database, unescape(url.PathUnescape, database)},
		{msdsn.UserID, unescape(url.PathUnescape, user)}, {msdsn.Password, unescape(url.PathUnescape, password)},
	}
	namesHost := database != "" || strings.EqualFold(dialect, "pymssql")
	for _, next := range splitQuery(query) {
		keyword, value := squeeze(next.keyword), unescape(url.QueryUnescape, next.value)
		if keyword == "odbcconnect" {
			return splitODBC(value)
		}
		if strings.Contains(next.keyword+next.value, "@") && !slices.Contains(mayHoldAt, meaningOf(keyword)) {
			return nil, errBadURL
		}
		namesHost = namesHost || keyword == "driver"
		settings = append(settings, setting{next.keyword, value})
	}
	if !namesHost {
		return nil, errNamesDSN
	}
	return settings, nil
}
