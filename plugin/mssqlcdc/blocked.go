package mssqlcdc

import (
	"context"

	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/delivery"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/stop"
)

// host is looked up at each use, because an input among the resources starts before the program can set it.
func (in *input) host() delivery.Host {
	shared, _ := in.resources.GetGeneric(delivery.HostKey{})
	host, _ := shared.(delivery.Host)
	return host
}

// showBlocks keeps the metric, the host and the cache told until ctx ends.
// It calls refuse if a run that is meant to end never would.
func (in *input) showBlocks(ctx context.Context, refuse context.CancelCauseFunc) {
	show := func(block *delivery.Block) {
		in.metrics.blocked.Set(oneIf(block != nil))
		if observe := in.host().OnBlock; observe != nil {
			observe(in.watch, block)
		}
	}
	defer show(nil)

	publisher := &delivery.Publisher{Save: in.settings.store(in.resources).SaveBlock, Tenure: in.lease.Current, Log: in.resources.Logger()}
	meantToEnd, ending := !in.settings.reader.Policy.StopAt.IsZero(), false
	in.watch.Run(ctx, func(block *delivery.Block) {
		show(block)
		givesUp := meantToEnd && block != nil && block.Lasting
		ending = ending || givesUp
		// This goes first, since the lock is given up once reading ends.
		publisher.Publish(ctx, block, ending)
		if givesUp {
			refuse(stop.Faultf("%s", block.Reason))
		}
	})
}
