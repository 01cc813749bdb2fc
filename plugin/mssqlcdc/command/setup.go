package command

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/redpanda-data/benthos/v4/public/service"
	"github.com/urfave/cli/v2"

	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/admin"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/sqlserver"
)

const adminVariable = "MSSQL_ADMIN_DSN"

var platforms = []sqlserver.Hosting{sqlserver.SelfHosted, sqlserver.AzureSQL, sqlserver.ManagedInstance, sqlserver.RDS}

func setupFlags() []cli.Flag {
	return []cli.Flag{
		&cli.StringFlag{Name: "admin", Usage: "an administrator's connection string, to look up tables and columns (default: $" + adminVariable + ")"},
		&cli.StringFlag{Name: "platform", Usage: "sqlserver, azure-sql, managed-instance or rds (default: what the server, or else its name, says)"},
		&cli.StringFlag{Name: "login", Usage: "the server's name for the pipeline's account, if connection_string does not give it"},
	}
}

func setup(c *cli.Context, path string) error {
	options, err := setupOptions(c)
	if err != nil {
		return err
	}
	config, err := loadConfig(c, path)
	if err != nil {
		return err
	}
	// The caches stay closed: their servers, and the variables that name them, may not exist yet.
	p := &pipeline{config: config, resources: service.MockResources()}
	if err := p.pick(c.String("key")); err != nil {
		return fmt.Errorf("%s: %w", path, err)
	}
	var missing error
	if p.HasDatabases() {
		if options.Databases, missing = p.databasesToSetUp(c, options.Admin); options.Databases == nil {
			return missing
		}
	} else if err := p.chooseDatabase(c); err != nil {
		return err
	}
	needs, leftOut := p.Setup(c.Context, options)
	if len(needs.Databases) == 0 {
		return leftOut
	}
	return errors.Join(printScript(c, needs), missing, leftOut)
}

// databasesToSetUp lists them as the administrator. Its error can come with names: it then tells of others that do not exist.
func (p *pipeline) databasesToSetUp(c *cli.Context, administrator *sqlserver.Server) ([]string, error) {
	if administrator == nil {
		return nil, errors.New("the input has databases, so the server must be asked. " + admin.AdminRemedy)
	}
	lister := p.Inspection
	lister.Server = administrator.In("master")
	names, missing, err := lister.Databases(c.Context, c.String(databaseFlag.Name))
	if len(missing) > 0 {
		err = errors.New(strings.Join(missing, " "))
	}
	return names, err
}

func printScript(c *cli.Context, needs sqlserver.Setup) error {
	script, err := needs.Script()
	if err != nil {
		return err
	}
	if !c.Bool("json") {
		_, err = fmt.Fprint(c.App.Writer, script)
		return err
	}
	return show(c, struct {
		Platform sqlserver.Hosting `json:"platform"`
		Login    string            `json:"login"`
		Script   string            `json:"script"`
	}{needs.Hosting, needs.Account.Login, script}, nil)
}

func setupOptions(c *cli.Context) (admin.SetupOptions, error) {
	options := admin.SetupOptions{Login: c.String("login"), Hosting: sqlserver.Hosting(strings.ToLower(c.String("platform")))}
	if options.Hosting != "" && !slices.Contains(platforms, options.Hosting) {
		return options, errors.New("--platform is one of: sqlserver, azure-sql, managed-instance, rds")
	}
	dsn := c.String("admin")
	if dsn == "" {
		env, err := loadEnvironment(c.StringSlice("env-file"))
		if err != nil {
			return options, err
		}
		if dsn, _, err = env.read(adminVariable); err != nil || dsn == "" {
			return options, err
		}
	}
	var err error
	if options.Admin, err = sqlserver.NewServer(dsn); err != nil {
		return options, fmt.Errorf("--admin: %w", err)
	}
	return options, nil
}
