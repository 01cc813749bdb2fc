package command

import (
	"net/url"
	"slices"
	"strings"
	"testing"
	"unicode/utf8"

	"github.com/microsoft/go-mssqldb/msdsn"
	_ "github.com/redpanda-data/benthos/v4/public/components/io" // fillIn needs Benthos's own components
	_ "github.com/redpanda-data/benthos/v4/public/components/pure"
	"github.com/stretchr/testify/require"
	"gopkg.in/yaml.v3"

	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/admin"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/sqlserver"
)

// A name passes through Benthos's variables and then through YAML, and neither may read anything into it.
func FuzzDraftKeepsNames(f *testing.F) {
	f.Add("shop", "t")
	f.Add(`d]b: #'"è`, "o'dd]\n${HOME}: #")
	f.Add("${HOME}/${{X}}${Y:z}", "${{HOME}}\x01\u2028\uFEFF")
	f.Add("a\tb\n", `\x7B`)
	f.Fuzz(func(t *testing.T, database, name string) {
		dsn := "sqlserver://u:hunter2@127.0.0.1?database=" + url.QueryEscape(database)
		server, err := sqlserver.NewServer(dsn)
		if err != nil || !utf8.ValidString(database) || !utf8.ValidString(name) || strings.Contains(database, "\x00") {
			return // init does not get this far
		}
		db := sqlserver.Database{Name: database, User: name}
		source := &sqlserver.Source{Instance: sqlserver.Instance{Name: name, Schema: name, Table: name}, Database: db, Path: sqlserver.Function}
		text, variables := draft(admin.Inspector{Server: server}, admin.Discovery{Database: db, NamesZone: true, Tables: []admin.DiscoveredTable{{QuotedName: source.QuotedTable(), Source: source}}}, destinations["stdout"])

		filled, err := fillIn(text, func(variable string) (string, bool) {
			return map[string]string{"MSSQL_PASSWORD": "hunter2", "MSSQL_DSN": dsn}[variable], slices.Contains(variables, variable)
		})
		require.NoError(t, err, text)
		var config struct {
			Input struct {
				Fields map[string]any `yaml:"mssql_cdc"`
			}
		}
		require.NoError(t, yaml.Unmarshal([]byte(filled), &config), filled)
		fields := config.Input.Fields
		require.Equal(t, []any{source.QuotedTable()}, fields["capture_instances"])
		require.Equal(t, database+".checkpoint", fields["checkpoint_key"])
		connection, err := msdsn.Parse(fields["connection_string"].(string))
		require.NoError(t, err)
		require.Equal(t, []string{database, "hunter2"}, []string{connection.Database, connection.Password})
	})
}
