package sink

import (
	"regexp"

	"github.com/redpanda-data/benthos/v4/public/service"
	"github.com/tidwall/gjson"

	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/change"
)

// positionText keeps a row's own column named "position" out of errors.
var positionText = regexp.MustCompile(`^[0-9A-F]{54}$`)

// Locate returns a message's table and position for an error, as far as it still tells them.
// It also works on a message that change.Parser refuses.
func Locate(message *service.Message) (table *change.Table, position string) {
	table, _ = new(change.Parser).Table(message)
	body, _ := message.AsBytes()
	if text := gjson.GetBytes(body, "position").Str; positionText.MatchString(text) {
		position = text
	}
	return table, position
}

// RefuseMessage is Refuse for a message that the output cannot use, such as one that a processor failed on.
func RefuseMessage(message *service.Message, cause error) *Error {
	table, position := Locate(message)
	return Refuse(table, position, cause)
}
