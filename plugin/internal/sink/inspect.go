// Package sink holds what our outputs share.
package sink

import (
	"context"
	"fmt"

	"github.com/redpanda-data/benthos/v4/public/service"

	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/internal/sink/link"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/change"
)

// Inspector is an output as the commands open it: it writes no rows. One that keeps receipts is also a link.Destination.
type Inspector interface {
	// Check connects, and returns whatever the output would refuse of these tables. The error is for the destination as a whole.
	Check(ctx context.Context, owner link.Owner, tables []change.Table) ([]link.Refusal, error)
	Close(ctx context.Context) error
}

// OpenInspector makes an Inspector from the YAML of an output's fields, without connecting.
type OpenInspector func(fields string, resources *service.Resources) (Inspector, error)

// inspectors is written only while packages initialise.
var inspectors = map[string]OpenInspector{}

// RegisterInspector lets the commands open an output, without their importing it. Call it from init.
func RegisterInspector(output string, open OpenInspector) { inspectors[output] = open }

// InspectorFor returns nil unless the output is one of ours, and part of this build.
func InspectorFor(output string) OpenInspector { return inspectors[output] }

// CheckEnvelopes refuses tables whose messages are not envelopes, for an output that needs those.
func CheckEnvelopes(tables []change.Table) error {
	for _, table := range tables {
		if format := table.Stream.Format; format != change.Envelope {
			return fmt.Errorf("the input sends format: %s, and this output needs format: envelope", format)
		}
	}
	return nil
}
