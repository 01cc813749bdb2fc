package sqlserver

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"regexp"
	"runtime"
	"slices"
	"strings"

	"github.com/microsoft/go-mssqldb/azuread"
	"github.com/microsoft/go-mssqldb/msdsn"
	"github.com/xrash/smetrics"
)

// Settings of the driver that msdsn has no name for.
const (
	fedAuth       = "fedauth"
	authenticator = "authenticator"
)

// Settings that the driver lacks, and that translate turns into ones that it has.
const (
	instanceName = "instance name"
	integrated   = "integrated security"
	authScheme   = "authentication scheme"
	domain       = "domain"
	accessToken  = "access token"
	network      = "network library"
	jtdsSSL      = "ssl"
)

// synonyms has every setting that has an effect, with its other names in ADO.NET, OLE DB, ODBC, JDBC and SQLAlchemy.
var synonyms = map[string][]string{
	msdsn.Server:                 {"Data Source", "Address", "Addr", "Network Address", "serverName", "host"},
	msdsn.Port:                   {"portNumber"},
	msdsn.Database:               {"Initial Catalog", "databaseName"},
	msdsn.UserID:                 {"User", "UID", "userName", "msiClientId", "AADSecurePrincipalId"},
	msdsn.Password:               {"PWD", "AADSecurePrincipalSecret"},
	msdsn.Encrypt:                {"Use Encryption for Data"},
	msdsn.TLSMin:                 {"sslProtocol"},
	msdsn.AppName:                {"App", "Application Name"},
	msdsn.WorkstationID:          {"WSID"},
	msdsn.ConnectionTimeout:      {"Connect Timeout", "Timeout", "loginTimeout"},
	msdsn.TrustServerCertificate: nil, msdsn.Certificate: nil, msdsn.ServerCertificate: nil, msdsn.HostNameInCertificate: nil,
	msdsn.ApplicationIntent: nil, msdsn.MultiSubnetFailover: nil, msdsn.FailoverPartner: nil, msdsn.FailOverPort: nil,
	msdsn.FailoverPartnerSpn: nil, msdsn.ServerSpn: nil, msdsn.ChangePassword: nil, msdsn.PacketSize: nil, msdsn.LogParam: nil,
	msdsn.KeepAlive: nil, msdsn.DisableRetry: nil, msdsn.Protocol: nil, msdsn.DialTimeout: nil, msdsn.Pipe: nil,
	msdsn.NoTraceID: nil, msdsn.EpaEnabled: nil,
	"columnencryption": {"Column Encryption Setting"},

	fedAuth:               {"Authentication"},
	"applicationclientid": nil, "resource id": nil, "clientcertpath": nil, "serviceconnectionid": nil, "systemtoken": nil,
	"clientassertion": nil, "userassertion": nil, "additionallyallowedtenants": nil, "disableinstancediscovery": nil,
	"tokenfilepath": nil, "sendcertificatechain": nil,

	authenticator:     nil,
	"krb5-realm":      {"realm"},
	"krb5-configfile": nil, "krb5-keytabfile": nil, "krb5-credcachefile": nil, "krb5-dnslookupkdc": nil, "krb5-udppreferencelimit": nil,

	instanceName: {"instance"},
	integrated:   {"Trusted_Connection"},
	domain:       {"domainName"},
	network:      {"Network", "Net"},
	authScheme:   nil, accessToken: nil, jtdsSSL: nil,
}

// meanings is synonyms by squeezed keyword.
var meanings = func() map[string]string {
	byKeyword := map[string]string{}
	for meaning, others := range synonyms {
		for _, keyword := range append(others, meaning) {
			byKeyword[squeeze(keyword)] = meaning
		}
	}
	return byKeyword
}()

// harmless are the squeezed keywords that tune another client's pool, statements, retries or decoding.
// The driver's own two are here because the encoders rely on values arriving as the server stores them.
var harmless = strings.Fields(`guidconversion timezone
	persistsecurityinfo multipleactiveresultsets pooling minpoolsize maxpoolsize connectionlifetime loadbalancetimeout
	poolblockingperiod connectionreset enlist transactionbinding typesystemversion asynchronousprocessing async commandtimeout
	connectretrycount connectretryinterval currentlanguage language replication transparentnetworkipresolution ipaddresspreference
	userinstance contextconnection provider datatypecompatibility attestationprotocol enclaveattestationurl enclaveattestationprotocol
	driver description ansinpw autotranslate concatnullyieldsnull getdataextensions keepaliveinterval longasmax marsconnection quotedid
	regional retryexec usefmtonly querylogon querylogfile querylogtime statslogon statslogfile savefile tdsversion clientcharset charset
	autocommit ansi unicoderesults odbcautotranslate schema
	responsebuffering selectmethod sendstringparametersasunicode sendtimeasdatetime lastupdatecount xopenstates locktimeout
	querytimeout sockettimeout cancelquerytimeout disablestatementpooling statementpoolingcachesize preparemethod maxresultbuffer
	enableprepareonfirstpreparedstatementcall serverpreparedstatementdiscardthreshold usebulkcopyforbatchinsert delayloadinglobs
	sendtemporaldatatypesasstringforbulkcopy datetimeparametertype servernameasace jaasconfigurationname truststoretype truststorepassword
	usentlmv2`)

const (
	useCertificate   = "export the authority's certificate to a .pem file, and give certificate=<that file> instead"
	nameDatabase     = "attach the database to a server, and give database=<its name> instead"
	nameServer       = "give the server and the database instead"
	signInAnotherWay = "sign in with a password, Kerberos or Microsoft Entra ID instead"
)

// unsupported has the keywords that matter and cannot be obeyed, each with what to do.
var unsupported = map[string]string{
	"DSN": nameServer, "FileDSN": nameServer,
	"AttachDbFilename": nameDatabase, "Extended Properties": nameDatabase, "Initial File Name": nameDatabase,
	"trustStore": useCertificate, "trustManagerClass": useCertificate,
	"ClientCertificate": signInAnotherWay, "ClientKey": signInAnotherWay, "accessTokenCallbackClass": signInAnotherWay,
	"socketFactoryClass": "give an address that can be dialled directly, such as that of a proxy",
}

// squeeze makes one keyword of "Trust Server Certificate" and "TrustServerCertificate".
func squeeze(keyword string) string {
	return strings.ToLower(strings.Join(strings.FieldsFunc(keyword, func(r rune) bool { return r <= ' ' || r == '_' || r == '-' }), ""))
}

// meaningOf returns the keyword's name in synonyms, or else the keyword squeezed.
func meaningOf(keyword string) string { return cmp.Or(meanings[squeeze(keyword)], squeeze(keyword)) }

// parameters are settings by their names in synonyms.
type parameters map[string]string

// take removes a setting and returns its value.
func (p parameters) take(name string) string {
	defer delete(p, name)
	return p[name]
}

// translate returns the driver's settings, and how many keywords it does not know.
func translate(kind form, settings []setting) (p parameters, unknown int, err error) {
	p = parameters{}
	for _, next := range settings {
		meaning, known := meanings[squeeze(next.keyword)]
		if meaning != msdsn.Password && !strings.HasSuffix(squeeze(next.keyword), "password") && strayPassword.MatchString(next.value) {
			return nil, 0, errors.New("the separator before the password is missing: use ; between settings, or & in a URL")
		}
		switch {
		case next.value == "" && known:
			delete(p, meaning)
		case known:
			p[meaning] = next.value
		case !slices.Contains(harmless, squeeze(next.keyword)):
			unknown++
			err = cmp.Or(err, refuseKeyword(next))
		}
	}
	if err = cmp.Or(err, p.translateAddress(), p.translateIntent(), p.translateSignIn(), p.translateEncryption(kind)); err != nil {
		return nil, 0, err
	}
	// JDBC's words for the server's own and the largest size.
	if size := p[msdsn.PacketSize]; kind == jdbc && (size == "-1" || size == "0") {
		delete(p, msdsn.PacketSize)
	}
	return p, unknown, nil
}

var strayPassword = regexp.MustCompile(`(?i)(password|pwd)\s*=`)

// refuseKeyword returns nil for a keyword that resembles none of ours. It is never quoted: it may be the tail of a password.
func refuseKeyword(given setting) error {
	if given.value == "" {
		return nil
	}
	keyword := squeeze(given.keyword)
	for name, remedy := range unsupported {
		if keyword == squeeze(name) {
			return fmt.Errorf("%s is not supported: %s", name, remedy)
		}
	}
	// A short keyword is close to too many words.
	const leastLength, mostSlips = 7, 2
	for _, known := range slices.Sorted(maps.Keys(meanings)) {
		if len(known) >= leastLength && smetrics.WagnerFischer(keyword, known, 1, 1, 1) <= mostSlips {
			return fmt.Errorf("it has an unknown keyword that resembles %q: correct its spelling", known)
		}
	}
	return nil
}

var (
	protocolPrefix = regexp.MustCompile(`(?i)^(tcp|admin|np|lpc):\s*`)
	// A port follows a comma, or a colon that is not part of an IPv6 address.
	portSuffix = regexp.MustCompile(`(?s)^(.*?)\s*,\s*(.*)$|^([^:]*|\[.*\][^:]*):([^:]*)$`)
	ipv6Host   = regexp.MustCompile(`^\[([^\]]*)\]`)
)

// splitAddress reads [protocol:]host[\instance][,port].
func splitAddress(address string) (protocol, host, port string) {
	host = strings.TrimSpace(address)
	if match := protocolPrefix.FindStringSubmatch(host); match != nil {
		protocol, host = strings.ToLower(match[1]), host[len(match[0]):]
	}
	if match := portSuffix.FindStringSubmatch(host); match != nil {
		host, port = match[1]+match[3], match[2]+match[4]
	}
	return protocol, ipv6Host.ReplaceAllString(host, "$1"), port
}

func (p parameters) translateAddress() error {
	protocol, host, port := splitAddress(p[msdsn.Server])
	library := strings.ToLower(p.take(network))
	switch {
	case host == "":
		// The driver would take any text without a server for localhost.
		return errors.New("it names no server: " + dsnForms)
	case protocol == "np", protocol == "lpc", strings.HasPrefix(host, `\\`), hasPrefixFold(host, "(localdb)"), library != "" && library != "dbmssocn":
		return errors.New("named pipes, shared memory and LocalDB are not supported: enable TCP/IP on the server, and write server=host,1433")
	}
	if instance := p.take(instanceName); instance != "" {
		host, _, _ = strings.Cut(host, `\`)
		host += `\` + instance
	}
	p[msdsn.Server] = host
	p.setUnlessEmpty(msdsn.Protocol, protocol)
	p.setUnlessEmpty(msdsn.Port, cmp.Or(p[msdsn.Port], port))

	_, partner, partnerPort := splitAddress(p[msdsn.FailoverPartner])
	p.setUnlessEmpty(msdsn.FailoverPartner, partner)
	p.setUnlessEmpty(msdsn.FailOverPort, partnerPort)
	return nil
}

func (p parameters) setUnlessEmpty(name, value string) {
	if value != "" {
		p[name] = value
	}
}

// translateIntent is needed because the driver takes any spelling but "ReadOnly" for ReadWrite, and so goes to the primary.
func (p parameters) translateIntent() error {
	switch squeeze(p.take(msdsn.ApplicationIntent)) {
	case "readonly":
		p[msdsn.ApplicationIntent] = "ReadOnly"
	case "readwrite", "":
	default:
		return errors.New("ApplicationIntent must be ReadOnly or ReadWrite")
	}
	return nil
}

// entraMethods are spelled as the driver must have them: it signs in by its default method for any other case.
var entraMethods = []string{
	azuread.ActiveDirectoryDefault, azuread.ActiveDirectoryIntegrated, azuread.ActiveDirectoryPassword, azuread.ActiveDirectoryInteractive,
	azuread.ActiveDirectoryMSI, azuread.ActiveDirectoryManagedIdentity, azuread.ActiveDirectoryApplication,
	azuread.ActiveDirectoryServicePrincipal, azuread.ActiveDirectoryServicePrincipalAccessToken, azuread.ActiveDirectoryDeviceCode,
	azuread.ActiveDirectoryAzCli, azuread.ActiveDirectoryAzureDeveloperCli, azuread.ActiveDirectoryAzurePipelines,
	azuread.ActiveDirectoryEnvironment, azuread.ActiveDirectoryWorkloadIdentity, azuread.ActiveDirectoryClientAssertion,
	azuread.ActiveDirectoryOnBehalfOf,
}

func (p parameters) translateSignIn() error {
	// ADO.NET says "Active Directory Device Code Flow".
	method := strings.TrimSuffix(squeeze(p.take(fedAuth)), "flow")
	switch i := slices.IndexFunc(entraMethods, func(name string) bool { return strings.EqualFold(name, method) }); {
	case i >= 0:
		p[fedAuth] = entraMethods[i]
	case method != "" && method != "sqlpassword" && method != "notspecified":
		return errors.New("Authentication (fedauth): expected one of SqlPassword, " + strings.Join(entraMethods, ", "))
	}
	if token := p.take(accessToken); token != "" {
		p[fedAuth], p[msdsn.Password] = azuread.ActiveDirectoryServicePrincipalAccessToken, token
	}
	if name := p.take(domain); name != "" && !strings.Contains(p[msdsn.UserID], `\`) {
		p[msdsn.UserID] = name + `\` + p[msdsn.UserID]
	}
	return p.translateIntegrated()
}

// translateIntegrated chooses among the ways to sign in with a Windows account.
func (p parameters) translateIntegrated() error {
	scheme, user := squeeze(p.take(authScheme)), p[msdsn.UserID]
	switch squeeze(p.take(integrated)) {
	case "", "false", "no", "0":
		return nil
	case "true", "yes", "1", "sspi":
	default:
		return errors.New("Integrated Security (Trusted_Connection) must be true, SSPI or false")
	}
	switch {
	case p[authenticator] != "", p[fedAuth] != "":
	case scheme == "javakerberos", user == "" && runtime.GOOS != "windows":
		p[authenticator] = "krb5"
	case user != "" && !strings.Contains(user, `\`):
		return errors.New(`it asks for Integrated Security (Trusted_Connection) and names a user without a domain: ` +
			`take out the first for a SQL login, write DOMAIN\user for NTLM, or add authenticator=krb5 for Kerberos`)
	}
	return nil
}

func (p parameters) translateEncryption(kind form) error {
	switch squeeze(p.take(jtdsSSL)) {
	case "", "authenticate", "true":
	case "request", "require":
		p[msdsn.TrustServerCertificate] = "true"
	default:
		return errors.New("ssl is not a setting of this driver: write encrypt=true, encrypt=false or encrypt=disable instead")
	}

	// The driver would take a version that it does not know for its default.
	switch version := strings.TrimPrefix(strings.TrimPrefix(squeeze(p.take(msdsn.TLSMin)), "tls"), "v"); version {
	case "":
	case "1":
		p[msdsn.TLSMin] = "1.0"
	case "1.0", "1.1", "1.2", "1.3":
		p[msdsn.TLSMin] = version
	default:
		return errors.New("tlsmin (sslProtocol) must be 1.0, 1.1, 1.2 or 1.3")
	}

	// With Encrypt=False Microsoft's other drivers encrypt the login and check no certificate, so such a server seldom has a valid one.
	loginOnly := slices.Contains([]string{"false", "no", "optional", "0"}, squeeze(p[msdsn.Encrypt]))
	saysWhomToTrust := cmp.Or(p[msdsn.TrustServerCertificate], p[msdsn.Certificate], p[msdsn.ServerCertificate], p[msdsn.HostNameInCertificate]) != ""
	if kind != goDriver && loginOnly && !saysWhomToTrust {
		p[msdsn.TrustServerCertificate] = "true"
	}

	// Azure's JDBC strings say *.database.windows.net, which Go would compare letter by letter. The host's own name is the stricter test.
	host, _, _ := strings.Cut(p[msdsn.Server], `\`)
	suffix, wildcard := strings.CutPrefix(p[msdsn.HostNameInCertificate], "*")
	if wildcard && strings.HasSuffix(strings.ToLower(host), strings.ToLower(suffix)) {
		delete(p, msdsn.HostNameInCertificate)
	}
	return nil
}
