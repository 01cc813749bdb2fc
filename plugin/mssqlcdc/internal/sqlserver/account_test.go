package sqlserver

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestAccountAndHostingFromTheConnectionString(t *testing.T) {
	for dsn, want := range map[string]struct {
		Account
		Hosting
	}{
		"server=db;user id=ada@corp;password=x":                           {Account{"ada@corp", WithPassword}, SelfHosted},
		`server=db;user id=CORP\ada;password=x`:                           {Account{`CORP\ada`, WithWindows}, SelfHosted},
		"server=a.b.eu-west-1.rds.amazonaws.com;user id=ada":              {Account{"ada", WithPassword}, RDS},
		"server=a.0a1b.database.windows.net;user id=ada":                  {Account{"ada", WithPassword}, ManagedInstance},
		"server=a.database.windows.net;user id=ada@a":                     {Account{"ada", WithPassword}, AzureSQL},
		"server=a.database.windows.net;fedauth=ActiveDirectoryMSI;uid=id": {Account{"", WithEntra}, AzureSQL},
	} {
		server, err := NewServer(dsn)
		require.NoError(t, err, dsn)
		assert.Equal(t, want.Account, server.Account(), dsn)
		assert.Equal(t, want.Hosting, server.GuessHosting(), dsn)

		other, err := server.As("reader")
		require.NoError(t, err, dsn)
		template, variables := other.Template()
		assert.Equal(t, Account{"reader", WithPassword}, other.Account(), dsn)
		assert.Equal(t, []string{"MSSQL_PASSWORD"}, variables, template)
	}
}

func TestPlannedInstancesHaveNamesOfTheirOwn(t *testing.T) {
	planned := PlanInstances([]Instance{{Schema: "a_b", Table: "c"}, {Schema: "a", Table: "b_c"}, {Schema: "dbo", Table: "t"}, {Schema: "s", Table: strings.Repeat("x", 128)}},
		[]Instance{{Name: "DBO_t"}})
	var got []string
	for _, instance := range planned {
		got = append(got, instance.Name)
	}
	assert.Equal(t, []string{"a_b_c", "a_b_c_2", "dbo_t_2", "s_" + strings.Repeat("x", 96) + "_2"}, got)
}

func TestScriptAsksForNoPasswordOfADirectorysAccount(t *testing.T) {
	for signIn, want := range map[SignIn]string{WithWindows: "CREATE LOGIN [ada] FROM WINDOWS;", WithEntra: "CREATE USER [ada] FROM EXTERNAL PROVIDER;"} {
		script, err := Setup{Hosting: ManagedInstance, Account: Account{"ada", signIn}, User: "ada", Databases: []DatabaseSetup{{Name: "shop"}}}.Script()
		require.NoError(t, err)
		assert.Contains(t, script, want)
		assert.NotContains(t, script, "PASSWORD")
	}
}
