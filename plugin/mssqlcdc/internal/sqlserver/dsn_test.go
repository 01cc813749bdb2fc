package sqlserver

import (
	"strings"
	"testing"

	"github.com/microsoft/go-mssqldb/msdsn"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestEncryptsAndVerifiesUnlessToldOtherwise(t *testing.T) {
	for _, dsn := range []string{"sqlserver://u:p@db", "SQLServer://u:p@db?database=shop", "server=db;user id=u", "odbc:server=db;user id=u"} {
		server, err := NewServer(dsn)
		require.NoError(t, err, dsn)
		config := server.config
		assert.EqualValues(t, msdsn.EncryptionRequired, config.Encryption, dsn)
		assert.False(t, config.TLSConfig.InsecureSkipVerify, dsn)
	}

	server, err := NewServer("server=db;Encrypt=Disable")
	require.NoError(t, err)
	assert.EqualValues(t, msdsn.EncryptionDisabled, server.config.Encryption)
}

func TestSpecialCharactersInPasswords(t *testing.T) {
	for dsn, password := range map[string]string{
		"sqlserver://u:a@b;c@db":                   "a@b;c",
		"sqlserver://u:a%2Fb%23@db":                "a/b#",
		"sqlserver://db?user+id=u@x&password=a@b":  "a@b",
		`server=db;user id=u;password="a;b#/@"`:    "a;b#/@",
		"odbc:server=db;user id=u;password={a;}}}": "a;}",
	} {
		server, err := NewServer(dsn)
		require.NoError(t, err, dsn)
		config := server.config
		assert.Equal(t, "db", config.Host, dsn)
		assert.Equal(t, password, config.Password, dsn)
	}
}

func TestMalformedStringsAreRefusedWithoutQuotingThem(t *testing.T) {
	for dsn, cause := range map[string]string{
		"":                                      "names no server",
		"mssql://u:SECRET@db":                   "ODBC data source",
		"postgres://u:SECRET@db/shop":           "not one of SQL Server",
		"mssql+pyodbc://u:x@SECRET@db/shop":     "percent-encode",
		"mssql+pyodbc://u:x@SECRET?a=y@db/shop": "percent-encode",
		"jdbc:sqlserver://u:SECRET@db":          "behind semicolons",
		"jdbc:sqlserver://db;password={SECRET":  "out of place",
		"jdbc:sqlserver://db;trustStore=/a.jks;trustStorePassword=SECRET":     "certificate=",
		"DSN=shop;Uid=u;Pwd=SECRET":                                           "DSN is not supported",
		"Driver={SQL Server};Server=db;Pwd={SECRET}x}":                        "out of place",
		`Server=np:\\db\pipe\sql\query;Password=SECRET`:                       "TCP/IP",
		`Server=(localdb)\MSSQLLocalDB;Password=SECRET`:                       "TCP/IP",
		"Server=db;AttachDbFilename=SECRET.mdf":                               "AttachDbFilename is not supported",
		"Server=db;ApplicationIntent=SECRET":                                  "ReadOnly or ReadWrite",
		"Server=db;ApplicationIntent=readonly;Password=SECRET":                "database must be specified",
		"Server=db;Password=SECRET;Encrypy=strict":                            `resembles "encrypt"`,
		"Server=db;tlsmin=SECRET":                                             "1.2 or 1.3",
		"Server=db;Trusted_Connection=yes;Uid=u;Pwd=SECRET":                   "without a domain",
		"Server=db;Authentication=Active Directory Password;Uid=u;Pwd=SECRET": "applicationclientid",
		"jdbc:sqlserver://;password=SECRET":                                   "names no server",
		"sqlserver://u:SECRET/x@db":                                           "percent-encode",
		"sqlserver://u:12/SECRET@db":                                          "percent-encode",
		"sqlserver://u:x@SECRET#y@db":                                         "percent-encode",
		"sqlserver://u:x@SECRET?a=y@db":                                       "percent-encode",
		"sqlserver://u:SECRET%@db":                                            "percent-encode",
		"sqlserver://u:SECRET":                                                "check the port",
		"sqlserver://db?database=a;pwd=SECRET":                                "percent-encode",
		"server=db;user id=u password=SECRET":                                 "separator",
		"server=db;encrypt=true, Pwd = SECRET":                                "separator",
		"server=db;password=a;port=SECRET":                                    "invalid tcp port",
		"odbc:server=db;password={a}SECRET":                                   "out of place",
		"sqlserver://u:SECRET@db?fedauth=guess":                               "fedauth",
		"server=db;password=a;fedauth=SECRET":                                 "expected one of",
		"sqlserver://u:SECRET@db?a=1&a=2":                                     "given twice",
		"sqlserver://u:SECRET@db?encrypt=maybe":                               "invalid encrypt",
		"sqlserver://u:p@db?certificate=gone.pem":                             "gone.pem",
	} {
		_, err := NewServer(dsn)
		require.ErrorContains(t, err, cause, dsn)
		assert.NotContains(t, err.Error(), "SECRET", dsn)
	}
}

func TestStringsOfOtherToolsComeToTheSameSettings(t *testing.T) {
	const plain = "server=db;port=1433;database=shop;user id=r;password=pw"
	for dsn, want := range map[string]string{
		// ADO.NET and OLE DB
		"Server=tcp:db,1433;Initial Catalog=shop;Persist Security Info=False;User ID=r;Password=pw;MultipleActiveResultSets=False;" +
			"Encrypt=True;TrustServerCertificate=False;Connection Timeout=30;": plain + ";protocol=tcp;encrypt=True;trustservercertificate=False;connection timeout=30",
		"Data Source = db, 1433 ; Database=shop;UID=r;PWD=pw;Authentication=SqlPassword":             plain,
		`Addr=db,1433;Database=other;Database=shop;User=r;Password=pw;Authentication="Sql Password"`: plain,
		"Provider=MSOLEDBSQL;Server=db:1433;Database=shop;Uid=r;Pwd=pw;Integrated Security=false":    plain,
		`Server=db;Password='a;"b''c' ;Application Intent=readonly;Database=shop`:                    `server=db;password={a;"b'c};applicationintent=ReadOnly;database=shop`,
		"Server=db;Password={a}":                                        "server=db;password={{a}}}",
		`Server=db;Pwd="{a}"`:                                           "server=db;password={{a}}}",
		"Server=db;Password='a":                                         "server=db;password='a",
		`Server=TCP:[::1]\one,14;Failover Partner=other,15`:             `server=::1\one;protocol=tcp;port=14;failoverpartner=other;failoverport=15`,
		"Server=db;Authentication=active directory managed identity":    "server=db;fedauth=ActiveDirectoryManagedIdentity",
		"Server=db;Authentication=Active Directory Device Code Flow":    "server=db;fedauth=ActiveDirectoryDeviceCode",
		`Server=db;Integrated Security=SSPI;User ID=CORP\r;Password=pw`: `server=db;user id=CORP\r;password=pw`,
		"Server=db;Encrypt=False":                                       "server=db;encrypt=False;trustservercertificate=true",
		"Server=db;Encrypt=False;Trust Server Certificate=False":        "server=db;encrypt=False;trustservercertificate=False",
		"sqlserver://db?encrypt=false":                                  "server=db;encrypt=false",
		"sqlserver://[::1]/one?databaseName=shop&applicationintent=READONLY&fedauth=activedirectorymsi&log=1": `server=::1\one;database=shop;applicationintent=ReadOnly;fedauth=ActiveDirectoryMSI;log=1`,

		// ODBC
		"Driver={ODBC Driver 18 for SQL Server};Server=db,1433;Database=shop;Uid=r;Pwd={pw};MARS_Connection=yes": plain,
		"Server=db,1433;Database=shop;Database=other;Uid=r;Pwd={pw}":                                             plain,
		"odbc:Server=db,1433;Database=other;Database=shop;Uid=r;Pwd=pw":                                          plain,
		`DRIVER=FreeTDS;SERVER=db;PWD={ a;}}"b};Failover_Partner=other;APP=etl`:                                  `server=db;password={ a;}}"b};failoverpartner=other;app name=etl`,

		// JDBC
		"jdbc:sqlserver://db:1433;databaseName=shop;user=r;password={pw};sendStringParametersAsUnicode=false;packetSize=-1": plain,
		"jdbc:sqlserver://;serverName=db;portNumber=1433;database=shop;userName=r;password=pw;authentication=NotSpecified":  plain,
		"jdbc:jtds:sqlserver://db:1433/shop;user=r;password=pw":                                                             plain,
		"sqlserver://db:1433;database=shop;user=r;password=pw":                                                              plain,
		`jdbc:sqlserver://db\one:14;password={a;}}/@};sslProtocol=TLSv1.2;loginTimeout=30`:                                  `server=db\one;port=14;password={a;}}/@};tlsmin=1.2;connection timeout=30`,
		"jdbc:sqlserver://db;instanceName=one;integratedSecurity=true;authenticationScheme=NTLM;domain=CORP;user=r":         `server=db\one;user id=CORP\r`,
		"jdbc:sqlserver://db;integratedSecurity=true;authenticationScheme=JavaKerberos;user=r;realm=CORP":                   "server=db;user id=r;authenticator=krb5;krb5-realm=CORP",
		"jdbc:sqlserver://a.database.windows.net;hostNameInCertificate=*.database.windows.net":                              "server=a.database.windows.net",
		"jdbc:sqlserver://tunnel;hostNameInCertificate=*.database.windows.net":                                              "server=tunnel;hostnameincertificate=*.database.windows.net",
		"jdbc:sqlserver://db;accessToken=abc":                                                                               "server=db;fedauth=ActiveDirectoryServicePrincipalAccessToken;password=abc",

		// SQLAlchemy
		"mssql+pyodbc://r:pw@db:1433/shop?driver=ODBC+Driver+18+for+SQL+Server":                                                         plain,
		"mssql+pymssql://r:pw@db:1433/shop?charset=utf8":                                                                                plain,
		"mssql+pyodbc:///?odbc_connect=DRIVER%3D%7BODBC+Driver+18%7D%3BSERVER%3Ddb%2C1433%3BDATABASE%3Dshop%3BUID%3Dr%3BPWD%3D%7Bpw%7D": plain,
		`mssql://r:a+b%40/#?%zz@db\one/my%20shop?TrustServerCertificate=yes`:                                                            `server=db\one;database=my shop;user id=r;password=a+b@/#?%zz;trustservercertificate=yes`,
	} {
		server, err := NewServer(dsn)
		require.NoError(t, err, dsn)
		byTheDriver, err := msdsn.Parse("odbc:" + want)
		require.NoError(t, err, want)
		assert.Equal(t, byTheDriver.Parameters, server.given, dsn)
		assert.Empty(t, server.Ignored(), dsn)
	}
}

func TestUnknownKeywordsAreCountedAndNotQuoted(t *testing.T) {
	server, err := NewServer("server=db;password=a;SECRET=b;colour=blue")
	require.NoError(t, err)
	assert.Contains(t, server.Ignored(), "unknown keywords (2)")
	template, _ := server.Template()
	assert.NotContains(t, strings.ToUpper(server.Ignored()+template), "SECRET")
}

func TestAddressIsTheSameInEveryForm(t *testing.T) {
	for address, forms := range map[string][]string{
		"db:1433":  {"sqlserver://DB", "Server=tcp:Db,1433", "jdbc:sqlserver://db", `Server=db\one,1433`, "mssql://u:p@db:1433/shop"},
		`db\one`:   {"sqlserver://db/ONE", `Server=DB\One`, "jdbc:sqlserver://db;instanceName=one"},
		"[::1]:14": {"sqlserver://[::1]:14", "Server=::1,14", "jdbc:sqlserver://[::1]:14"},
	} {
		for _, dsn := range forms {
			server, err := NewServer(dsn)
			require.NoError(t, err, dsn)
			assert.Equal(t, address, server.Address(), dsn)
		}
	}
}
