package postgres

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5"
	"github.com/redpanda-data/benthos/v4/public/service"

	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/internal/sink"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/internal/sink/link"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/change"
)

// inspector is the output as the commands open it. Beside Check it is a link.Destination.
type inspector struct {
	*destination
	settings *settings
}

func openInspector(fields string, resources *service.Resources) (sink.Inspector, error) {
	parsed, err := outputSpec().ParseYAML(fields, nil)
	if err != nil {
		return nil, err
	}
	settings, err := parseSettings(parsed)
	if err != nil {
		return nil, err
	}
	destination, err := newDestination(settings, resources)
	if err != nil {
		return nil, err
	}
	return &inspector{destination, settings}, nil
}

// Check reads the catalog, and locks no table against its readers or writers.
func (i *inspector) Check(ctx context.Context, owner link.Owner, tables []change.Table) (refusals []link.Refusal, _ error) {
	if err := i.ping(ctx); err != nil {
		return nil, err
	}
	taken := map[tableName]*change.Table{}
	for n := range tables {
		source := &tables[n]
		name, known := i.nameFor(source)
		var refusal error
		switch {
		case source.Stream.Format != change.Envelope:
			refusal = fmt.Errorf("the input sends format: %s, and this output needs format: envelope", source.Stream.Format)
		case !known:
			_, refusal = i.settings.modeFor(source, "")
		case taken[name] != nil:
			refusal = collision(name, taken[name], source)
		default:
			taken[name] = source
			err := i.call(ctx, func(ctx context.Context, conn *pgx.Conn) (err error) {
				c := tableCheck{conn: conn, settings: i.settings, owner: owner, source: source, table: target{name: name}, schema: schema{name: name.schema}}
				refusal, err = c.run(ctx)
				// A table that this database has claimed shows that something, such as a switch, keeps the others away.
				if refusal == nil && c.table.comment == "" && i.isNameShared(source) {
					refusal = fmt.Errorf("the name %s is the same for every database. %s", name, separateOrMerge)
				}
				return err
			})
			if err != nil {
				return nil, err
			}
		}
		if refusal != nil {
			refusals = append(refusals, sink.Refuse(source, "", refusal).Refusal)
		}
	}
	return refusals, nil
}

// nameFor reports false if the name depends on more than the table's own, such as on a processor's metadata.
func (i *inspector) nameFor(source *change.Table) (tableName, bool) {
	message := service.NewMessage(nil)
	message.MetaSet(change.MetaDatabase, source.Database)
	message.MetaSet(change.MetaDatabaseSchema, source.Schema)
	message.MetaSet(change.MetaTable, source.Name)
	asked, err := i.settings.askedName(source, message)
	// Bloblang writes null for metadata that is missing.
	written := i.settings.templates[fieldSchema] + i.settings.templates[fieldTable] + source.Database + source.String()
	missing := strings.Contains(asked.String(), "null") && !strings.Contains(strings.ToLower(written), "null")
	return i.settings.fit(source, asked), err == nil && !missing
}

// isNameShared reports whether another of the input's databases would send its table of this name to the same place.
func (i *inspector) isNameShared(source *change.Table) bool {
	templates := i.settings.templates
	if !source.Stream.ManyDatabases || i.settings.merge || i.settings.schema == nil {
		return false
	}
	return !namesDatabase.MatchString(templates[fieldSchema] + " " + templates[fieldTable])
}

// namesDatabase matches @database and its other spellings, but not @database_schema.
var namesDatabase = regexp.MustCompile(`\$\{!.*\bdatabase\b`)

// tableCheck finds what a transaction would refuse of one table.
type tableCheck struct {
	conn     *pgx.Conn
	settings *settings
	owner    link.Owner
	source   *change.Table

	table    target
	schema   schema
	encoding string
	claim    claim
}

// run returns the first refusal, or an error of a query.
func (c *tableCheck) run(ctx context.Context) (refusal, err error) {
	var batch pgx.Batch
	c.table.queueLoad(&batch)
	c.schema.queueLoad(&batch)
	batch.Queue("SHOW server_encoding").QueryRow(func(row pgx.Row) error { return row.Scan(&c.encoding) })
	if err := c.conn.SendBatch(ctx, &batch).Close(); err != nil {
		return nil, err
	}
	c.claim, refusal = claimTable(c.settings, &c.table, c.source, c.source.Stream.FromSnapshot)
	if refusal = cmp.Or(refusal, c.checkSchema(), c.checkColumns()); refusal != nil {
		return refusal, nil
	}
	for _, check := range []func(context.Context) (error, error){c.checkRights, c.checkOwner} {
		if refusal, err := check(ctx); refusal != nil || err != nil {
			return refusal, err
		}
	}
	if !c.table.exists() {
		return nil, nil
	}
	return checkRowSecurity(ctx, c.conn, &c.table, c.claim.Mode)
}

func (c *tableCheck) checkSchema() error {
	switch {
	case c.schema.mayCreate:
		return nil
	case !c.schema.exists:
		return fmt.Errorf("the user in dsn may not create the schema %s. Grant it CREATE on the database", quote(c.schema.name))
	case !c.table.exists():
		return fmt.Errorf("the user in dsn may not create %s. Grant it CREATE on the schema", c.table.name)
	case !c.schema.hasReaders:
		return fmt.Errorf("the user in dsn may not create the output's own tables. Run this, and grant SELECT, INSERT and UPDATE on them: %s",
			strings.Join(c.schema.missing(true), "; "))
	case !c.schema.hasReceipts:
		return c.schema.lacksReceipts()
	case c.settings.deadLetter && !c.schema.hasRejected:
		return fmt.Errorf("the user in dsn may not create the table for on_reject: dead_letter. Run this, and grant INSERT on it: "+createRejected, c.schema.table(rejectedTable))
	}
	return nil
}

// maxRowBytes is what a row may take of a page, after Postgres has moved its long values out.
const maxRowBytes = 8160

func (c *tableCheck) checkColumns() error {
	declared, err := declaredShape(c.settings, c.source)
	if err != nil {
		return err
	}
	for _, column := range c.source.Columns {
		if c.encoding != "UTF8" && column.Kind() == change.KindText && !column.HasCodePage() {
			return fmt.Errorf("the database's encoding is %s, which cannot hold all that the column %s can. %s", c.encoding, column.Name, encodingRemedy)
		}
	}
	bytes := 0
	for _, f := range declared.fields {
		bytes += f.declared.inlineBytes()
	}
	if bytes > maxRowBytes {
		return fmt.Errorf("a full row takes about %d bytes, and Postgres keeps a row's numbers and dates in %d. Leave some columns out with exclude_columns on the input", bytes, maxRowBytes)
	}
	// If the table lacks a column of the key, a mapping may rename it.
	identity := c.claim.identity(declared)
	hasKey := !slices.ContainsFunc(declared.keyNames(), func(name string) bool { return !c.table.has(name) })
	if !c.claim.Created && c.claim.Mode != modeSCD2 && hasKey && !c.table.isIndexed(identity) {
		return lacksIndex(c.table.name, identity)
	}
	return nil
}

const selectRights = `SELECT ARRAY(SELECT p FROM unnest($3::text[]) p WHERE NOT has_table_privilege(c.oid, p)),
	has_schema_privilege(relnamespace, 'USAGE'), pg_has_role(relowner, 'USAGE') FROM pg_class c WHERE oid = ` + tableOID

func (c *tableCheck) checkRights(ctx context.Context) (refusal, _ error) {
	rights := []string{"SELECT", "INSERT", "UPDATE", "DELETE"}
	onTable := rights
	switch {
	case c.claim.Mode == modeHistory:
		onTable = rights[:2]
	case len(c.source.Key) > 0 && (c.claim.Mode == modeSCD2 || c.settings.softDeletes):
		onTable = rights[:3]
	}
	needed := map[tableName][]string{c.table.name: onTable, c.schema.table(readersTable): rights[:3], c.schema.table(receiptsTable): rights[:3]}
	for _, name := range []tableName{c.table.name, c.schema.table(readersTable), c.schema.table(receiptsTable)} {
		var lacking []string
		var usesSchema, owns bool
		err := c.conn.QueryRow(ctx, selectRights, name.schema, name.table, needed[name]).Scan(&lacking, &usesSchema, &owns)
		switch {
		case errors.Is(err, pgx.ErrNoRows):
		case err != nil:
			return nil, err
		case !usesSchema:
			return fmt.Errorf("the user in dsn may not use the schema %s. Grant it USAGE on that", quote(name.schema)), nil
		case len(lacking) > 0:
			return fmt.Errorf("the user in dsn lacks %s on %s. Grant it that", strings.Join(lacking, ", "), name), nil
		case name == c.table.name && !owns && c.table.comment == "":
			return fmt.Errorf("the user in dsn may not add the output's columns to %s. Make it the table's owner, or run the statements that the first batch's error gives", name), nil
		}
	}
	return nil, nil
}

func (c *tableCheck) checkOwner(ctx context.Context) (refusal, _ error) {
	if !c.schema.hasReceipts {
		return nil, nil
	}
	found := map[tableName]*receipt{}
	var batch pgx.Batch
	queueReceiptsOf(&batch, []share{{c.table.name, c.source.Database}}, c.settings.merge, found, "")
	if err := c.conn.SendBatch(ctx, &batch).Close(); err != nil {
		return nil, err
	}
	held := found[c.table.name]
	if held == nil {
		return checkJoin(c.settings, c.claim, &c.table, c.source), nil
	}
	if c.claim.Merged {
		if err := findEmptied(ctx, c.conn, []*receipt{held}); err != nil {
			return nil, err
		}
	}
	if !held.intact {
		return nil, nil
	}
	// Whether the other pipeline runs matters only once this one does.
	isReading := func(context.Context, string) (bool, error) { return false, nil }
	_, err := held.holder.Claim(ctx, sink.Claimant{Owner: c.owner, FromSnapshot: c.source.Stream.FromSnapshot, IsReading: isReading})
	if foreign, ok := errors.AsType[*sink.ForeignError](err); ok {
		return handOver(held, foreign), nil
	}
	return nil, err
}
