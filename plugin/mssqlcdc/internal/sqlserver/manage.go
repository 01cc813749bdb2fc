package sqlserver

import (
	"context"
	"database/sql/driver"
	"fmt"

	mssql "github.com/microsoft/go-mssqldb"
)

// This file has the only requests that write to the source. They are sent under manage_instances.

// IsOwner reports whether our user may create and drop capture instances.
func (c *Client) IsOwner(ctx context.Context) (owner bool, err error) {
	err = ask(ctx, c.control, `SELECT IS_MEMBER('db_owner');`, nil, func(r *reply) error {
		r.needRow()
		owner = field[int64](r, 0) == 1
		return nil
	})
	return owner, err
}

// GrantOwner returns the statement that makes IsOwner true.
func (db Database) GrantOwner() string {
	return "ALTER ROLE db_owner ADD MEMBER " + QuoteName(db.User) + ";"
}

// Successor returns the instance that would follow this one, as it is listed once this one is gone.
func (i Instance) Successor() Instance {
	return Instance{Name: i.freeName, Schema: i.Schema, Table: i.Table, TableID: i.TableID}
}

// LastColumnID returns the highest id among the table's columns. Each column that is added gets a higher one.
func (s *Source) LastColumnID() int64 { return s.shape.live[len(s.shape.live)-1].id }

// CreateSuccessor creates an instance like the source's own, with the columns that were added since.
//
// If yet another column was added meanwhile, a list of columns would lack it, and it would pass for one that is left out
// on purpose. So then the new instance is dropped in the same request, and the error is ErrSchemaChanged.
func (c *Client) CreateSuccessor(ctx context.Context, s *Source) error {
	more, err := c.switchArgument(ctx, s)
	if err != nil {
		return s.Successor().explainFailed("create", err)
	}
	text := fmt.Sprintf(`DECLARE @failed int; EXEC @failed = %s;
IF @failed = 0 AND EXISTS (SELECT 1 FROM sys.columns WHERE object_id = @table AND column_id > @last) BEGIN %s SELECT 1; END;`,
		s.enableCall(s.NetChanges, s.instanceIndex(), more), s.Successor().Drop())
	undone, err := c.alter(ctx, text, arg("table", s.TableID), arg("last", s.LastColumnID()))
	if undone && err == nil {
		return s.named(ErrSchemaChanged)
	}
	return s.Successor().explainFailed("create", err)
}

// switchArgument keeps a ban on partition switches, which only db_owner can see.
func (c *Client) switchArgument(ctx context.Context, s *Source) (argument string, err error) {
	if !s.Traits.Partitioned {
		return "", nil
	}
	const text = `SELECT partition_switch FROM cdc.change_tables WHERE capture_instance = @instance;`
	err = ask(ctx, c.control, text, args(arg("instance", s.Name)), func(r *reply) error {
		r.needRow()
		if !field[bool](r, 0) {
			argument = withoutSwitches
		}
		return nil
	})
	return argument, err
}

// DropInstance drops an instance, with its changes.
func (c *Client) DropInstance(ctx context.Context, instance Instance) error {
	_, err := c.alter(ctx, instance.Drop())
	return instance.explainFailed("drop", err)
}

// alter sends a request once, and reports whether it returned a row. While it waits for the table's lock, the
// table's other users wait behind it, so it gives up soon.
//
// It has a connection of its own, which lasts as long as ctx. A reader that sees the new instance cuts all of its Client's.
func (c *Client) alter(ctx context.Context, text string, values ...driver.NamedValue) (anyRow bool, err error) {
	const settings = "SET XACT_ABORT OFF; SET LOCK_TIMEOUT 2000; SET DEADLOCK_PRIORITY LOW;\n"
	own := c.server.Client(ctx, 1)
	defer own.Close()
	err = withConn(ctx, own.side, func(conn *mssql.Conn) error {
		return query(ctx, conn, settings+text, values, func(r *reply) error {
			anyRow = r.next()
			return nil
		})
	})
	return anyRow, err
}

func (i Instance) explainFailed(verb string, err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("cannot %s the capture instance %s: %w", verb, i.Name, err)
}
