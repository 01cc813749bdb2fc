package sqlserver

import (
	"cmp"
	"maps"
	"strings"

	"github.com/microsoft/go-mssqldb/msdsn"
)

// SignIn is how a login proves who it is.
type SignIn int

// The kinds of sign-in.
const (
	WithPassword SignIn = iota
	WithWindows
	WithEntra
)

// Account is whom a connection string signs in as.
type Account struct {
	// Login is "" if the string does not give the name that the server knows.
	Login  string
	SignIn SignIn
}

// signInSettings are the settings that belong to one account.
var signInSettings = []string{
	msdsn.UserID, fedAuth, authenticator, "applicationclientid", "clientcertpath", "resource id", "tokenfilepath", "serviceconnectionid",
	"krb5-configfile", "krb5-keytabfile", "krb5-credcachefile", "krb5-realm",
}

// Account returns whom the connection string signs in as.
func (s *Server) Account() Account {
	user := s.config.User
	name, domain, hasDomain := strings.Cut(user, "@")
	switch {
	case s.given[fedAuth] != "":
		// For anything but a person, the string has a client's id, and the server wants a display name.
		if !strings.EqualFold(s.given[fedAuth], "ActiveDirectoryPassword") {
			user = ""
		}
		return Account{Login: user, SignIn: WithEntra}
	case strings.Contains(user, `\`):
		return Account{Login: user, SignIn: WithWindows}
	case user == "", s.given[authenticator] != "":
		return Account{SignIn: WithWindows}
	case hasDomain && s.GuessHosting() == AzureSQL && strings.HasPrefix(s.Address(), strings.ToLower(domain)):
		// Azure takes reader@server for reader.
		return Account{Login: name}
	}
	return Account{Login: user}
}

// As returns the same server for another login. Its password is a stand-in, for Template to replace.
func (s *Server) As(login string) (*Server, error) {
	settings := maps.Clone(s.given)
	for _, key := range signInSettings {
		delete(settings, key)
	}
	for key := range secrets {
		delete(settings, key)
	}
	settings[msdsn.UserID], settings[msdsn.Password] = login, "unknown"
	return NewServer(formatDSN(settings))
}

// LacksPassword reports whether signing in is sure to fail, and would only count towards a lockout.
func (s *Server) LacksPassword() bool {
	return s.config.User != "" && cmp.Or(s.config.Password, s.given[fedAuth], s.given[authenticator]) == ""
}

// Hosting is who runs the server. It decides how CDC is enabled, and how a login is made.
type Hosting string

// The kinds of hosting.
const (
	SelfHosted      Hosting = "sqlserver"
	AzureSQL        Hosting = "azure-sql"
	ManagedInstance Hosting = "managed-instance"
	RDS             Hosting = "rds"
)

// GuessHosting goes by the host's name.
func (s *Server) GuessHosting() Hosting {
	host := strings.ToLower(s.config.Host)
	server, isAzure := strings.CutSuffix(host, ".database.windows.net")
	switch {
	case strings.Contains(host, ".rds.amazonaws.com"):
		return RDS
	case !isAzure:
		return SelfHosted
	case strings.Contains(strings.TrimSuffix(server, ".privatelink"), "."):
		// An instance's name is followed by its DNS zone.
		return ManagedInstance
	}
	return AzureSQL
}
