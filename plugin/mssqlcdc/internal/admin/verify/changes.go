package verify

import (
	"context"
	"math"
	"sync"

	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/batch"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/checkpoint"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/format"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/lsn"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/sqlserver"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/stream"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/timeline"
)

// changeLog reads one table's changes, in the order and at the positions that a reader gives them.
type changeLog struct {
	client   *sqlserver.Client
	timeline *timeline.Timeline
	source   *sqlserver.Source
	encoder  *format.Table
}

// read visits those from `from` to `to`, a slice at a time.
func (c changeLog) read(ctx context.Context, from, to lsn.LSN, visit func([]format.Message) error) error {
	if to.Less(from) {
		return nil
	}
	var reads sync.WaitGroup
	defer reads.Wait()
	tables := []*batch.Table{{Source: c.source, Encoder: c.encoder, Start: lsn.Before(from)}}
	batches := batch.New(batch.Config{
		Limits: batch.Limits{Rows: math.MaxInt, Bytes: sliceBytes}, Tables: tables,
		Emit: func(_ context.Context, b batch.Batch) error { return visit(b.Messages) },
	}, checkpoint.State{Tables: make([]checkpoint.Table, 1)})
	if len(c.source.KeyColumns) == 0 {
		// That has each change say which row it is about.
		batches.Watch(tables[0], func(*format.Message) batch.Watching { return batch.StillWatching })
	}
	config := stream.Config{
		Server: c.client, Timeline: c.timeline, Tables: tables, Go: reads.Go,
		Queue: func(ctx context.Context, task batch.Task) error { return task(ctx, batches) },
	}
	if _, err := stream.NewSpans(config, 1, batch.RowSizes{}).Plan(ctx, from, to, true); err != nil {
		return err
	}
	return batches.Flush(ctx)
}
