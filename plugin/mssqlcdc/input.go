package mssqlcdc

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"time"

	"github.com/redpanda-data/benthos/v4/public/service"

	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/internal/sink/link"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/batch"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/capture"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/checkpoint"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/delivery"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/format"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/lease"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/receipts"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/retry"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/stop"
)

const (
	// drainTime is how long a stopping input waits for the changes that it has read to be delivered.
	drainTime = 5 * time.Second
	// saveTime bounds the last write of the checkpoint.
	saveTime  = 10 * time.Second
	saveRetry = 200 * time.Millisecond
	// reminderInterval spaces the log lines of a stopped input.
	reminderInterval = time.Minute
)

// input adapts the capture.Reader of one database to Benthos.
type input struct {
	settings  settings
	resources *service.Resources
	log       *service.Logger
	keeper    *checkpoint.Keeper
	reader    *capture.Reader
	lease     *lease.Lease
	reporter  *lease.Reporter
	metrics   *metrics
	delivery  *delivery.Delivery[*attempt]
	watch     *delivery.Watch
	receipts  *receipts.Tracker
	// These are used by ReadBatch alone. senderContext is that of the last sender's messages.
	metadata      metadata
	sender        delivery.Sender
	senderContext context.Context

	start sync.Once
	// cancel ends the background work, which must outlive the context of any one call.
	cancel  context.CancelFunc
	workers sync.WaitGroup
	// ended is closed once the input has finished or stopped, and failure says which.
	ended   chan struct{}
	failure error
	// retried is the last error that was tried again.
	retried atomic.Pointer[error]
	// exactlyOnce tells that batches commit with their checkpoints.
	exactlyOnce atomic.Bool
	// release gives up the claim on the checkpoint.
	release func()
}

func newInput(settings settings, resources *service.Resources, log *service.Logger, metrics *metrics) *input {
	keeper := checkpoint.NewKeeper(settings.store(resources))
	settings.reader.Server.Observe = metrics.query
	settings.reader.Server.Warnf = log.Warnf
	if ignored := settings.reader.Server.Ignored(); ignored != "" {
		log.Warn(ignored)
	}
	in := &input{
		settings: settings, resources: resources, log: log, keeper: keeper, metrics: metrics,
		cancel: func() {}, ended: make(chan struct{}), release: func() {},
	}
	in.reporter = lease.NewReporter(settings.store(resources).SaveReader)
	settings.reader.Failed = in.noteRetry
	settings.reader.Batch = func() batch.Limits {
		limits := settings.batch.limits(link.GatheringOf(resources))
		limits.Exact = in.exactlyOnce.Load()
		return limits
	}
	in.lease = lease.New(lease.Config{
		Server: settings.reader.Server, Keeper: keeper, StandBy: settings.reader.Policy.StopAt.IsZero(), Log: log, Standing: metrics.Standby,
		Failed: in.noteRetry,
	})
	in.receipts = receipts.New(receipts.Config{
		Keeper: keeper, Find: link.RegistryOf(resources).Find, Key: settings.key, Server: settings.reader.Server.Address(), Ordered: settings.maxInFlight == 1, Log: log,
		FindLog: func(name string) (link.Log, bool) { return link.FindLog(resources, name) },
	})
	in.reader = capture.NewReader(settings.reader, keeper, in.lease, in.receipts, log, metrics)
	in.watch = delivery.NewWatch(log)
	in.delivery = delivery.New(delivery.Config[*attempt]{
		Batches: in.reader.Batches(), Keeper: keeper, Tenure: in.lease.Current, MaxInFlight: settings.maxInFlight,
		Prepare: in.prepare, IsDirect: func() bool { return hostOf(resources).Direct }, Delivered: metrics.delivered, Watch: in.watch, Log: log,
		Wanted: settings.wanted, IsAtomic: in.exactlyOnce.Load, Conclude: keeper.Conclude,
	})
	return in
}

// noteRetry records an error that is tried again.
func (in *input) noteRetry(err error) {
	in.reporter.Failed(err)
	in.retried.Store(&err)
}

func (in *input) prepare(messages []format.Message, sender delivery.Sender) *attempt {
	prepared := in.metadata.attach(in.contextFor(sender, messages[0].Table.Info.Database), messages)
	if link.WantsOrigins(in.resources) {
		attachOrigins(prepared.batch, messages, sender.Tenure.Checkpoint)
	}
	return prepared
}

func (in *input) isReading() bool {
	_, held := in.lease.Current()
	return held
}

// begin starts the background work, unless that has been done.
func (in *input) begin() {
	in.start.Do(func() {
		var background context.Context
		background, in.cancel = context.WithCancel(context.Background())
		reading, refuse := context.WithCancelCause(background)
		in.workers.Go(func() { in.supervise(background, reading) })
		in.workers.Go(func() { in.showBlocks(background, refuse) })
		in.workers.Go(func() { in.receipts.Run(background, in.isReading) })
		in.workers.Go(func() { in.reporter.Run(background, in.lease) })
		in.workers.Go(func() { in.metrics.followCheckpoint(background, in.keeper) })
		in.workers.Go(func() {
			in.keeper.Run(background, func(err error) {
				if in.exactlyOnce.Load() {
					in.log.Errorf("%v. No change can be committed until this is mended.", err)
					return
				}
				in.log.Errorf("%v. Reading goes on; until this is mended, a restart would repeat changes.", err)
			})
		})
	})
}

// Connect waits for the reader, which does its own reconnecting.
func (in *input) Connect(ctx context.Context) error {
	in.begin()
	select {
	case <-in.reader.Started():
	case <-in.ended:
	case <-ctx.Done():
		return ctx.Err()
	}
	if !isClosed(in.ended) {
		return nil
	}
	return stayDisconnected(ctx, in.failure)
}

// supervise runs the reader, and decides how the input ends. It is apart from
// ReadBatch because Benthos does not call that while the output is stuck.
// `reading` ends with ctx, or before it with a refusal as its cause.
func (in *input) supervise(ctx, reading context.Context) {
	err := in.claimCheckpoint()
	if err == nil {
		err = in.useTransactor()
	}
	if err == nil {
		in.lease.Start()
		err = in.reader.Run(reading)
	}

	if err != nil && !stop.Is(err) && reading.Err() != nil {
		err = context.Cause(reading)
	}
	if err != nil && isClosed(in.reader.Started()) {
		select {
		case <-in.delivery.Drained():
		case <-time.After(drainTime):
		case <-reading.Done():
		}
	}
	if ctx.Err() != nil {
		return
	}

	if err == nil {
		err = in.saveAtEnd(ctx)
	} else {
		_ = in.save() // the reason for stopping matters more
	}
	if err != nil {
		in.reporter.Failed(err)
	}
	_ = in.reporter.Report(ctx, in.lease) // the log has it too
	// A standby, or the reset command, may have the checkpoint now.
	in.lease.Stop()
	in.failure = err
	close(in.ended)
	// The stop of one database of many is not that of the pipeline.
	if in.settings.database == "" {
		reportStop(err)
	}
}

type checkpointName struct{ cache, key string }

// claimCheckpoint keeps two inputs of one process from overwriting each other's positions.
func (in *input) claimCheckpoint() error {
	if err := in.settings.requireCache(in.resources); err != nil {
		return err
	}
	shared, _ := in.resources.GetOrSetGeneric(checkpointName{in.settings.cache, in.settings.key}, new(atomic.Bool))
	claimed := shared.(*atomic.Bool)
	if !claimed.CompareAndSwap(false, true) {
		return stop.Faultf("another mssql_cdc input already uses %s. Give each input its own checkpoint_key.", in.keeper)
	}
	in.release = func() { claimed.Store(false) }
	return nil
}

func (in *input) ReadBatch(ctx context.Context) (service.MessageBatch, service.AckFunc, error) {
	next, answer, err := in.delivery.Next(ctx, in.ended)
	switch {
	case err == nil:
		return next.batch, func(_ context.Context, err error) error {
			answer(err)
			return nil
		}, nil
	case !errors.Is(err, delivery.ErrEnded):
		return nil, nil, err
	}
	return nil, nil, endOfInput(in.failure)
}

// saveAtEnd stores the checkpoint of a run that has reached stop_at.
func (in *input) saveAtEnd(ctx context.Context) error {
	err := retry.Loop{Longest: saveRetry, Limit: saveTime}.Run(ctx, func(func()) error { return in.save() })
	if err != nil {
		return stop.Faultf("%v. Everything up to stop_at was delivered, but the next run will repeat some of it.", err)
	}
	return nil
}

func (in *input) save() error {
	ctx, cancel := context.WithTimeout(context.Background(), saveTime)
	defer cancel()
	return in.keeper.Release(ctx)
}

// Close is called after the last acknowledgement, and before the caches close.
func (in *input) Close(context.Context) error {
	in.cancel()
	in.workers.Wait()
	defer in.release()
	defer in.lease.Stop()
	defer in.keeper.Close()
	if isClosed(in.ended) {
		return nil
	}
	err := in.save()
	// Benthos drops this error.
	switch {
	case err == nil:
	case in.exactlyOnce.Load():
		in.log.Errorf("%v. The next run goes on from the last commit, and repeats nothing.", err)
	default:
		in.log.Errorf("%v. The next run will repeat some changes.", err)
	}
	return err
}

func isClosed(signal <-chan struct{}) bool {
	select {
	case <-signal:
		return true
	default:
		return false
	}
}
