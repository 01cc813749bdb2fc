package sink

import (
	"context"

	"github.com/redpanda-data/benthos/v4/public/service"

	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/internal/sink/link"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/internal/sink/replica"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/change"
)

// Verifier is an Inspector whose copies the verify command can compare with their source.
type Verifier interface {
	// OpenCopy may return replica.ErrNotKept. The Copy lasts until the Inspector is closed.
	OpenCopy(ctx context.Context, owner link.Owner, table change.Table) (Copy, error)
}

// Copy adds to replica.Copy the part that takes Benthos's messages.
type Copy interface {
	replica.Copy
	// Effects visits, in order, what the output would make of one table's messages, which have been through the processors. It writes nothing.
	Effects(ctx context.Context, batch service.MessageBatch, visit func(replica.Effect) error) error
}
