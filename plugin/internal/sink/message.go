package sink

import (
	"regexp"

	"github.com/redpanda-data/benthos/v4/public/service"
	"github.com/tidwall/gjson"

	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/internal/sink/link"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/change"
)

// positionText keeps a row's own column named "position" out of errors.
var positionText = regexp.MustCompile(`^[0-9A-F]{54}$`)

// Locate returns a message's table and position for an error, as far as it still tells them.
// It also works on a message that change.Parser refuses.
func Locate(message *service.Message) (table *change.Table, position string) {
	table, _ = new(change.Parser).Table(message)
	return table, positionOf(message)
}

func positionOf(message *service.Message) string {
	if origin := link.OriginOf(message); origin != "" {
		return origin.Position()
	}
	body, _ := message.AsBytes()
	if text := gjson.GetBytes(body, "position").Str; positionText.MatchString(text) {
		return text
	}
	return ""
}

// RefuseMessage is Refuse for a message that the output cannot use, such as one that a processor failed on.
func RefuseMessage(message *service.Message, cause error) *Error {
	table, position := Locate(message)
	return Refuse(table, position, cause)
}

// Bodies returns the bytes of a batch's messages, for an output that takes any shape. It stops at the
// first message that must not be written, and returns its refusal beside the bodies ahead of it.
func Bodies(batch service.MessageBatch) ([][]byte, error) {
	bodies := make([][]byte, 0, len(batch))
	for _, message := range batch {
		if err := change.ProcessorError(message); err != nil {
			return bodies, RefuseMessage(message, err)
		}
		body, err := message.AsBytes()
		if err != nil {
			return bodies, RefuseMessage(message, err)
		}
		bodies = append(bodies, body)
	}
	return bodies, nil
}
