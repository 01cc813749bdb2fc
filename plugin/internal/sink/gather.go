package sink

import (
	"slices"

	"github.com/redpanda-data/benthos/v4/public/service"

	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/internal/sink/link"
)

// Gatherer is the Inspector of an output that asks for large batches. A command that waits for the reader then waits that much longer.
type Gatherer interface {
	Gathering() link.Gathering
}

// AskToGather asks the input for large batches until stop is called, if this is the one output. Behind a switch, the wait would also delay the others.
func AskToGather(resources *service.Resources, gathering link.Gathering) (stop func()) {
	mayShare := func(step string) bool { return step != "output" && step != "retry" && step != "reject_errored" }
	if slices.ContainsFunc(resources.Path(), mayShare) {
		return func() {}
	}
	link.AskToGather(resources, gathering)
	// In streams mode the stream may come back with another output.
	return func() { link.AskToGather(resources, link.Gathering{}) }
}
