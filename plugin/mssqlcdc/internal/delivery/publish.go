package delivery

import (
	"context"
	"time"

	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/change"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/checkpoint"
)

const (
	// publishTime keeps a cache that is down from holding up the metric and /ready, which the same goroutine sets.
	publishTime = 2 * time.Second
	// republish spaces the tries of a failed write, and puts back a block that the cache has lost.
	republish = 10 * time.Second
)

// Publisher keeps a block in the checkpoint's cache, for the status command. It is not safe for concurrent use.
type Publisher struct {
	// Save is checkpoint.Store.SaveBlock, and Tenure is lease.Lease.Current.
	Save   func(context.Context, checkpoint.Block) error
	Tenure func() (change.Tenure, bool)
	Log    Logger

	// last was given to Save at triedAt.
	last    checkpoint.Block
	triedAt time.Time
	failed  bool
}

// Publish takes nil if there is no block. `final` tells that the run ends because of this one.
func (p *Publisher) Publish(ctx context.Context, block *Block, final bool) {
	tenure, held := p.Tenure()
	if !held {
		return // the key may be a successor's by now
	}
	var record checkpoint.Block
	if block != nil {
		record = checkpoint.Block{Tenure: tenure.Number, Table: block.Table, Position: block.Position, Since: block.Since, Reason: block.Reason, Final: final}
	}
	due := (block != nil || p.failed) && time.Since(p.triedAt) >= republish
	if record == p.last && !due {
		return
	}

	ctx, cancel := context.WithTimeout(ctx, publishTime)
	defer cancel()
	err := p.Save(ctx, record)
	if err != nil && !p.failed {
		p.Log.Warnf("The status command cannot be told whether delivery is blocked: %v", err)
	}
	p.last, p.triedAt, p.failed = record, time.Now(), err != nil
}
