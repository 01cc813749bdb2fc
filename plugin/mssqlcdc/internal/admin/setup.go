package admin

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"golang.org/x/sync/errgroup"

	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/selector"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/sqlserver"
)

// SetupOptions are the flags of the setup command. Each may be empty.
type SetupOptions struct {
	// Admin is the pipeline's server, for a login that sees every table.
	Admin   *sqlserver.Server
	Hosting sqlserver.Hosting
	Login   string
	// Databases are those that the input's `databases` matches, if it has that. They need Admin.
	Databases []string
}

// AdminRemedy says how to let setup ask the server.
const AdminRemedy = "Give an administrator's connection string with --admin or MSSQL_ADMIN_DSN; setup only reads through it"

// Setup works out what the pipeline needs of its server. It changes nothing there.
// If only some of many databases fail, it returns the others with the error.
func (in Inspector) Setup(ctx context.Context, options SetupOptions) (sqlserver.Setup, error) {
	account := in.Server.Account()
	account.Login = cmp.Or(options.Login, account.Login)
	if account.Login == "" {
		return sqlserver.Setup{}, errors.New(`connection_string does not say what the server calls its account. Give that with --login: DOMAIN\name, or the name in Microsoft Entra ID`)
	}
	setup := sqlserver.Setup{
		Hosting: in.Server.GuessHosting(), Account: account, User: account.Login, Read: in.Policy.Read,
		IsAdministrator: strings.EqualFold(account.Login, "sa"), NeedsOwner: in.Policy.ManageInstances,
	}

	if options.Admin != nil {
		setup.IsAdministrator = setup.IsAdministrator || options.Admin.Account() == account
	} else if options.Hosting == "" && options.Login == "" && !in.Server.LacksPassword() {
		// As a rule this fails, since the login is yet to be made.
		if own, err := in.catalog(ctx, in.Server); err == nil {
			setup.Hosting, setup.User, setup.IsAdministrator = own.Hosting, own.Database.User, own.Database.User == "dbo"
			if own.IsOwner {
				options.Admin = in.Server
			}
		}
	}

	var err error
	switch {
	case options.Admin == nil:
		err = in.addFromConfig(&setup)
	case options.Databases == nil:
		err = in.addFromServer(ctx, &setup, options.Admin, in.Server.DatabaseName())
	default:
		err = in.addEach(ctx, &setup, options)
	}
	setup.Hosting = cmp.Or(options.Hosting, setup.Hosting)
	if err != nil && options.Databases == nil {
		return sqlserver.Setup{}, err
	}
	return setup, err
}

// addEach leaves out the databases that fail, so that one tenant does not hold up the rest.
func (in Inspector) addEach(ctx context.Context, setup *sqlserver.Setup, options SetupOptions) (failures error) {
	for _, name := range options.Databases {
		if err := in.addFromServer(ctx, setup, options.Admin, name); err != nil {
			failures = errors.Join(failures, fmt.Errorf("the script leaves out the database %q: %w", name, err))
		}
	}
	// The reader lists the databases from this one. Every login may enter master, except on Azure SQL Database.
	home := cmp.Or(in.Server.DatabaseName(), "master")
	isHome := func(name string) bool { return strings.EqualFold(name, home) }
	isOpen := isHome("master") && cmp.Or(options.Hosting, setup.Hosting) != sqlserver.AzureSQL
	if len(setup.Databases) > 0 && !isOpen && !slices.ContainsFunc(options.Databases, isHome) {
		setup.Databases = append(setup.Databases, sqlserver.DatabaseSetup{Name: home, OnlyToConnect: true})
	}
	return failures
}

func (in Inspector) catalog(ctx context.Context, server *sqlserver.Server) (sqlserver.Catalog, error) {
	in.Server = server
	client, done := in.connect(ctx)
	defer done()
	return client.Catalog(ctx)
}

var errNoDatabase = errors.New("the connection string names no database; add database=<name>")

// addFromConfig adds the pipeline's database without asking the server. The script finds out which tables are enabled.
func (in Inspector) addFromConfig(setup *sqlserver.Setup) error {
	db := sqlserver.DatabaseSetup{Name: in.Server.DatabaseName()}
	if db.Name == "" {
		return errNoDatabase
	}
	tables, err := in.Policy.Selector.NamedTables()
	if err != nil {
		return fmt.Errorf("%w, so the server must be asked. %s", err, AdminRemedy)
	}
	selection, err := in.Policy.Selector.Pick(sqlserver.PlanInstances(tables, nil))
	if err != nil {
		return err
	}
	for _, instances := range selection.Tables {
		_, hasKey := in.Policy.Selector.KeyOf(instances[0])
		if hasKey && setup.Read.Path == sqlserver.Net {
			return fmt.Errorf("net changes by key_columns need the name of an index, so the server must be asked. %s", AdminRemedy)
		}
		db.Tables = append(db.Tables, sqlserver.TableSetup{Instances: instances, IsNew: true})
	}
	db.Notes = []string{"Written without --admin. For a table that has a capture instance already, the check command prints any grant that is still missing."}
	setup.Databases = append(setup.Databases, db)
	return nil
}

// addFromServer adds a database with those of its tables that the pipeline names.
func (in Inspector) addFromServer(ctx context.Context, setup *sqlserver.Setup, admin *sqlserver.Server, database string) error {
	if database == "" {
		return errNoDatabase
	}
	in.Server = admin.In(database)
	client, done := in.connect(ctx)
	defer done()
	catalog, err := client.Catalog(ctx)
	if err != nil {
		return fmt.Errorf("--admin: %w", err)
	}
	if !catalog.IsOwner {
		return fmt.Errorf("--admin: %s is not in db_owner of %q, so tables could be hidden from it. Give an administrator's login", catalog.Database.User, database)
	}
	all := slices.Concat(catalog.Instances, catalog.Planned)
	selection, err := in.Policy.Selector.Pick(all)
	if err != nil {
		return err
	}
	db := sqlserver.DatabaseSetup{Name: catalog.Database.Name}
	for _, name := range selection.Unmatched {
		if !strings.Contains(name, "*") || len(selection.Tables) == 0 {
			return fmt.Errorf("capture_instances: %q matches no table of the database %q (%s). Correct it or take it out", name, database, selector.NearNames(name, all))
		}
		db.Notes = append(db.Notes, fmt.Sprintf("%q in capture_instances matches no table.", name))
	}
	for _, instances := range selection.Tables {
		isNew := !slices.ContainsFunc(catalog.Instances, func(i sqlserver.Instance) bool { return i.TableID == instances[0].TableID })
		db.Tables = append(db.Tables, sqlserver.TableSetup{Instances: instances, IsNew: isNew})
	}
	slices.SortFunc(db.Tables, func(a, b sqlserver.TableSetup) int {
		return strings.Compare(a.Instances[0].QuotedTable(), b.Instances[0].QuotedTable())
	})

	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(in.Policy.Connections)
	for i := range db.Tables {
		group.Go(func() error { return client.Examine(ctx, &db.Tables[i]) })
	}
	if err := group.Wait(); err != nil {
		return err
	}
	setup.Hosting, setup.Databases = catalog.Hosting, append(setup.Databases, db)
	return nil
}
