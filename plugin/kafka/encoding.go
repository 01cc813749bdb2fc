package kafka

import (
	"context"
	"errors"

	"github.com/redpanda-data/benthos/v4/public/service"

	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/internal/conf"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/internal/sink"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/internal/sink/link"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/change"
)

const (
	fieldEncoding       = "encoding"
	fieldSchemaRegistry = "schema_registry"
)

var encodings = []string{"json"}

func encodingField() *service.ConfigField {
	return service.NewStringEnumField(fieldEncoding, encodings...).Default("json").Description("How keys and values are written.")
}

func schemaRegistryField() *service.ConfigField {
	return service.NewObjectField(fieldSchemaRegistry,
		service.NewStringField("url").Default("").Description("The registry's address."),
	).Description("Where schemas are registered.")
}

// encoder gives keys and values a schema.
type encoder struct{}

// readEncoder returns nil for plain JSON.
func readEncoder(fields *conf.Reader) *encoder {
	fields.Choice(encodings, fieldEncoding)
	return nil
}

func (*encoder) encode(context.Context, *entry, *service.Message, *change.Event) error {
	return errors.ErrUnsupported
}

// checkSchemas returns what the schema registry would refuse. The error is for the registry as a whole.
func (r *recorder) checkSchemas(context.Context, []route) ([]link.Refusal, error) { return nil, nil }

// messageFailure is the error for a message that did not become a record.
func messageFailure(message *service.Message, cause error) *sink.Error {
	return sink.RefuseMessage(message, cause)
}
