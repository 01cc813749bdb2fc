package postgres

import (
	"errors"
	"fmt"

	"github.com/redpanda-data/benthos/v4/public/service"

	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/change"
)

const (
	fieldSchema          = "schema"
	fieldTable           = "table"
	fieldMode            = "mode"
	fieldWithoutKey      = "without_key"
	fieldWithoutSnapshot = "without_snapshot"

	modeReplica = "replica"
	modeHistory = "history"
)

func outputSpec() *service.ConfigSpec {
	return service.NewConfigSpec().
		Categories("Services").
		Summary("Keeps a live replica, or a history, of the tables that `mssql_cdc` reads, in Postgres.").
		Description("Takes the `envelope` format. It creates schemas and tables, adds and widens columns, and writes each batch in one transaction.").
		Fields(
			dsnField(),
			service.NewInterpolatedStringField(fieldSchema).Optional().
				Description("The schema to write to. By default, the source's.").
				Example("public"),
			service.NewInterpolatedStringField(fieldTable).Optional().
				Description("The table to write to. By default, the source's. Each source table needs one of its own, so build the name from metadata.").
				Example("${! @table.lowercase() }"),
			service.NewStringAnnotatedEnumField(fieldMode, map[string]string{
				modeReplica: "Keep the source's current rows.",
				modeHistory: "Append every change, once.",
			}).Default(modeReplica).Description("What the tables hold."),
			service.NewStringAnnotatedEnumField(fieldWithoutKey, map[string]string{
				"reject": "Refuse its changes.",
				"append": "Write it as `mode: history` would.",
			}).Default("reject").Description("What a replica does with a source table that has no key."),
			service.NewStringAnnotatedEnumField(fieldWithoutSnapshot, map[string]string{
				"reject": "Refuse its changes.",
				"create": "Create it. It will hold only the rows that change from now on.",
			}).Default("reject").Description("What a replica does when a table is missing and no snapshot of it is on its way."),
		)
}

type settings struct {
	// These are nil for the source's names.
	schema, table *service.InterpolatedString

	history, appendKeyless, createPartial bool
}

func parseSettings(conf *service.ParsedConfig) (*settings, error) {
	var problems []error
	name := func(field string) *service.InterpolatedString {
		if !conf.Contains(field) {
			return nil
		}
		expression, err := conf.FieldInterpolatedString(field)
		problems = append(problems, err)
		return expression
	}
	// Benthos checks the choices only when it lints.
	chosen := func(field, usual, other string) bool {
		choice, err := conf.FieldString(field)
		if err == nil && choice != usual && choice != other {
			err = fmt.Errorf("%s must be %s or %s", field, usual, other)
		}
		problems = append(problems, err)
		return choice == other
	}
	s := &settings{
		schema:        name(fieldSchema),
		table:         name(fieldTable),
		history:       chosen(fieldMode, modeReplica, modeHistory),
		appendKeyless: chosen(fieldWithoutKey, "reject", "append"),
		createPartial: chosen(fieldWithoutSnapshot, "reject", "create"),
	}
	return s, errors.Join(problems...)
}

// appends tells a history from a replica, and refuses a stream that cannot keep a replica right.
func (s *settings) appends(source *change.Table) (bool, error) {
	switch keyless := len(source.Key) == 0; {
	case s.history, keyless && s.appendKeyless:
		return true, nil
	case source.Stream.Unordered:
		return false, errors.New("the input lets batches overtake each other, so an old row could overwrite a newer one. Set max_in_flight: 1 on the input")
	case keyless:
		return false, errors.New("the table has no key, so its updates and deletes cannot find their rows. " +
			"Set without_key: append to keep a history of it, or give its capture instance an @index_name")
	}
	return false, nil
}

func (s *settings) tableFor(source *change.Table, message *service.Message) (name tableName, err error) {
	if name.schema, err = nameFrom(fieldSchema, s.schema, source.Schema, message); err == nil {
		name.table, err = nameFrom(fieldTable, s.table, source.Name, message)
	}
	return name, err
}

func nameFrom(field string, expression *service.InterpolatedString, name string, message *service.Message) (_ string, err error) {
	if expression != nil {
		// Bloblang's errors quote values.
		if name, err = expression.TryString(message); err != nil {
			return "", fmt.Errorf("the expression in %s failed; build the name from metadata, such as @table and @database_schema", field)
		}
	}
	if err := checkName(name); err != nil {
		return "", fmt.Errorf("%w; set %s to another", err, field)
	}
	return name, nil
}
