package mssqlcdc

import (
	"github.com/redpanda-data/benthos/v4/public/service"

	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/internal/sink/link"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/format"
)

// attachOrigins gives each message of a batch the link.Origin of the change that it was made from.
func attachOrigins(batch service.MessageBatch, messages []format.Message, checkpoint string) {
	for i := range messages {
		message := &messages[i]
		var key []byte
		if message.Position.IsShared() {
			key = message.Key
		}
		batch[i].MetaSet(link.MetaOrigin, string(link.NewOrigin(message.PositionText(), key, checkpoint)))
	}
}
