package mssqlcdc

import (
	"context"

	"github.com/redpanda-data/benthos/v4/public/service"

	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/delivery"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/stop"
)

// hostOf is called at each use, because an input among the resources starts before the program can set it.
func hostOf(resources *service.Resources) delivery.Host {
	shared, _ := resources.GetGeneric(delivery.HostKey{})
	host, _ := shared.(delivery.Host)
	return host
}

// showBlocks keeps the metric, the host and the cache told until ctx ends.
// It calls refuse if a run that is meant to end never would.
func (in *input) showBlocks(ctx context.Context, refuse context.CancelCauseFunc) {
	show := func(block *delivery.Block) {
		in.metrics.Blocked(block != nil)
		if block != nil && in.settings.database != "" {
			named := *block
			named.Reason = inDatabase(in.settings.database, block.Reason)
			block = &named
		}
		if observe := hostOf(in.resources).OnBlock; observe != nil {
			observe(in.watch, block)
		}
	}
	defer show(nil)

	publisher := &delivery.Publisher{Save: in.settings.store(in.resources).SaveBlock, Tenure: in.lease.Current, Log: in.log}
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
