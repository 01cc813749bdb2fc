package postgres

import (
	"errors"
	"fmt"

	"github.com/redpanda-data/benthos/v4/public/service"

	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/internal/conf"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/change"
)

const outputType = "cdc_postgres"

const (
	fieldSchema          = "schema"
	fieldTable           = "table"
	fieldMode            = "mode"
	fieldDeletes         = "deletes"
	fieldNames           = "names"
	fieldWithoutKey      = "without_key"
	fieldWithoutSnapshot = "without_snapshot"
	fieldOnReject        = "on_reject"
	fieldMergeDatabases  = "merge_databases"
)

// The values of mode. Claims store them.
const (
	modeReplica = "replica"
	modeHistory = "history"
	modeSCD2    = "scd2"
)

// The values of without_key.
const (
	keylessReplicate = "replicate"
	keylessAppend    = "append"
	keylessReject    = "reject"
)

func outputSpec() *service.ConfigSpec {
	return service.NewConfigSpec().
		Categories("Services").
		Summary("Keeps a live replica, or a history, of the tables that `mssql_cdc` reads, in Postgres.").
		Description("Takes the `envelope` format. It creates schemas and tables, adds and widens columns, and writes each batch in one transaction.").
		Fields(
			dsnField(),
			service.NewInterpolatedStringField(fieldSchema).Optional().
				Description("The schema to write to. By default, the source's; or `<database>__<schema>` if the input has `databases` and they are not merged.").
				Example("public"),
			service.NewInterpolatedStringField(fieldTable).Optional().
				Description("The table to write to. By default, the source's. Each source table needs one of its own, so build the name from metadata.").
				Example("${! @table.lowercase() }"),
			service.NewStringAnnotatedEnumField(fieldMode, map[string]string{
				modeReplica: "Keep the source's current rows.",
				modeHistory: "Append every change, once.",
				modeSCD2:    "Keep every version of each row, with `_cdc_valid_from` and `_cdc_valid_to`.",
			}).Default(modeReplica).Description("What the tables hold."),
			service.NewStringAnnotatedEnumField(fieldDeletes, map[string]string{
				"hard": "Remove it.",
				"soft": "Keep it, and set its `_cdc_deleted_at`.",
			}).Default("hard").Description("What a replica does with a row that the source has deleted."),
			service.NewStringAnnotatedEnumField(fieldNames, map[string]string{
				"source":     "As in the source, with their case.",
				"snake_case": "`OrderID` becomes `order_id`. What `schema` and `table` give is left as it is.",
			}).Default("source").Description("The names of schemas, tables and columns."),
			service.NewStringAnnotatedEnumField(fieldWithoutKey, map[string]string{
				keylessReplicate: "Keep the same rows as the source, duplicates included.",
				keylessAppend:    "Write it as `mode: history` would.",
				keylessReject:    "Refuse its changes.",
			}).Default(keylessReplicate).Description("What the modes `replica` and `scd2` do with a source table that has no key."),
			service.NewStringAnnotatedEnumField(fieldWithoutSnapshot, map[string]string{
				"reject": "Refuse its changes.",
				"create": "Create it. It will hold only the rows that change from now on.",
			}).Default("reject").Description("What the modes `replica` and `scd2` do when a table is missing and no snapshot of it is on its way."),
			service.NewStringAnnotatedEnumField(fieldOnReject, map[string]string{
				"hold":        "Write nothing more until the cause is mended.",
				"dead_letter": "Put its message into `_cdc_rejected`, in the table's schema, and write the rest of the batch.",
			}).Default("hold").Description("What happens when Postgres refuses a row, as for a constraint."),
			service.NewBoolField(fieldMergeDatabases).Default(false).
				Description("Keep the rows of all databases in one table for each source table, with `_cdc_database` ahead of its key."),
		)
}

type settings struct {
	dsn string
	// These are nil for the source's names.
	schema, table *service.InterpolatedString
	// templates has the text of those that are set, by field.
	templates map[string]string

	mode, withoutKey                                         string
	softDeletes, snakeCase, createPartial, deadLetter, merge bool
}

func parseSettings(parsed *service.ParsedConfig) (*settings, error) {
	fields := conf.NewReader(parsed)
	chosen := func(field, usual, other string) bool { return fields.Choice([]string{usual, other}, field) == other }
	s := &settings{
		dsn:           fields.String(fieldDSN),
		schema:        fields.Interpolated(fieldSchema),
		table:         fields.Interpolated(fieldTable),
		templates:     map[string]string{fieldSchema: fields.String(fieldSchema), fieldTable: fields.String(fieldTable)},
		mode:          fields.Choice([]string{modeReplica, modeHistory, modeSCD2}, fieldMode),
		withoutKey:    fields.Choice([]string{keylessReplicate, keylessAppend, keylessReject}, fieldWithoutKey),
		softDeletes:   chosen(fieldDeletes, "hard", "soft"),
		snakeCase:     chosen(fieldNames, "source", "snake_case"),
		createPartial: chosen(fieldWithoutSnapshot, "reject", "create"),
		deadLetter:    chosen(fieldOnReject, "hold", "dead_letter"),
		merge:         fields.Bool(fieldMergeDatabases),
	}
	if s.softDeletes && s.mode != modeReplica {
		fields.Check(fmt.Errorf("soft is for mode: replica; mode: %s keeps deleted rows anyway", s.mode), fieldDeletes)
	}
	return s, fields.Err()
}

// modeFor returns the mode of a source's table, and refuses a stream that cannot keep such a table right.
// `stored` is the mode that the table has, if any.
func (s *settings) modeFor(source *change.Table, stored string) (string, error) {
	keyless := len(source.Key) == 0
	switch {
	case s.mode == modeHistory:
		return modeHistory, nil
	// A table that gains a key stays what it was.
	case s.withoutKey == keylessAppend && (keyless || stored == modeHistory):
		return modeHistory, nil
	case source.Stream.Unordered:
		return "", errors.New("the input lets batches overtake each other, so an old row could overwrite a newer one. Set max_in_flight: 1 on the input")
	case keyless && s.withoutKey == keylessReject:
		return "", errors.New("the table has no key, and without_key is reject. Set without_key: replicate, or without_key: append to keep a history of it; " +
			"or give it a primary key or a unique index")
	case keyless:
		return modeReplica, nil
	}
	return s.mode, nil
}

// style applies the names setting.
func (s *settings) style(name string) string {
	if s.snakeCase {
		return snakeCase(name)
	}
	return name
}

// askedName returns the name that the settings give a message's table, which Postgres may not be able to hold.
func (s *settings) askedName(source *change.Table, message *service.Message) (name tableName, err error) {
	name = tableName{source.Schema, source.Name}
	if s.schema != nil {
		name.schema, err = nameFrom(fieldSchema, s.schema, message)
	}
	if s.table != nil && err == nil {
		name.table, err = nameFrom(fieldTable, s.table, message)
	}
	return name, err
}

// fit returns the name in Postgres for that of askedName.
func (s *settings) fit(source *change.Table, asked tableName) tableName {
	if s.schema == nil {
		asked.schema = s.style(asked.schema)
	}
	if s.schema == nil && source.Stream.ManyDatabases && !s.merge {
		asked.schema = schemaInDatabase(source.Database, asked.schema)
	}
	if s.table == nil {
		asked.table = s.style(asked.table)
	}
	return tableName{fitSchemaName(asked.schema), fitTableName(asked.table)}
}

func nameFrom(field string, expression *service.InterpolatedString, message *service.Message) (string, error) {
	name, err := expression.TryString(message)
	// Bloblang's errors quote values.
	if err != nil || name == "" {
		return "", fmt.Errorf("the expression in %s failed or gave no name; build the name from metadata, such as @table and @database_schema", field)
	}
	return name, nil
}
