package iceberg

import (
	"cmp"
	"context"
	"errors"
	"hash/maphash"
	"slices"
	"time"

	"github.com/redpanda-data/benthos/v4/public/service"
	"golang.org/x/sync/errgroup"

	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/iceberg/internal/catalog"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/iceberg/internal/lake"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/internal/sink"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/internal/sink/link"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/change"
)

const (
	// parallelTables bounds the tables of one batch that are written at once.
	parallelTables = 8
	// mostTries is how often a part is written if someone else keeps committing first. The input then sends it again.
	mostTries = 4
)

// gathering makes files of megabytes under load, and no more than one commit a minute for a table without it.
// It is half of what cdc_s3 asks for, to leave memory for the index and a compaction.
var gathering = link.Gathering{Rows: 50_000, Bytes: 16 << 20, Wait: time.Minute}

// Gathering implements sink.Gatherer.
func (*destination) Gathering() link.Gathering { return gathering }

// output takes one batch at a time, and looks after its tables in between.
type output struct {
	destination   *destination
	log           *service.Logger
	stopGathering func()
	stopUpkeep    context.CancelFunc

	// turn has a value while a goroutine uses the rest. Unlike a mutex, it can be waited for with a deadline.
	turn   chan struct{}
	parser change.Parser
	// rows serves batch after batch, since fresh memory costs more than filling it.
	rows      []row
	targets   map[catalog.Name]*target
	lastWrite time.Time
}

// target is a table, and what the output has seen of it since it started.
type target struct {
	table *lake.Table
	// serial and tenure are those of the last receipt that the output wrote. Any other means that someone else has been at the table.
	serial int64
	tenure change.Tenure
	// sequence is for the messages of input.
	sequence sink.Sequence
	input    link.Input
	masks    sink.KeyMasks
	// committed has the digests of the parts that were written of a batch that failed. It comes again
	// for as long as another table is blocked, and the rows of a snapshot would be written each time.
	committed []uint64
	// restUntil is when to try upkeep again after it has failed.
	restUntil time.Time
}

// refresh comes before any commit, which would make a receipt that the rows belie look proven.
func (t *target) refresh(ctx context.Context) error {
	if err := t.table.Refresh(ctx); err != nil {
		return err
	}
	return t.table.CheckNote(ctx)
}

var digestSeed = maphash.MakeSeed()

func (p *part) digest() uint64 {
	var hash maphash.Hash
	hash.SetSeed(digestSeed)
	maphash.WriteComparable(&hash, p.tenure)
	maphash.WriteComparable(&hash, p.source.Stream.Replay)
	for i := range p.rows {
		r := &p.rows[i]
		maphash.WriteComparable(&hash, [2]string{string(r.op), r.position})
		for _, value := range r.values {
			maphash.WriteComparable(&hash, value.String())
		}
	}
	return hash.Sum64()
}

func (t *target) hasCommitted(p *part) bool {
	return len(t.committed) > 0 && slices.Contains(t.committed, p.digest())
}

func newOutput(d *destination, resources *service.Resources) *output {
	o := &output{destination: d, log: resources.Logger(), turn: make(chan struct{}, 1), targets: map[catalog.Name]*target{}}
	o.stopGathering = sink.AskToGather(resources, gathering)
	var lifetime context.Context
	lifetime, o.stopUpkeep = context.WithCancel(context.Background())
	go o.keepUp(lifetime)
	return o
}

func (o *output) Connect(ctx context.Context) error { return o.destination.lake.Catalog.Connect(ctx) }

func (o *output) takeTurn(ctx context.Context) error {
	select {
	case o.turn <- struct{}{}:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

func (o *output) endTurn() { <-o.turn }

func (o *output) Close(ctx context.Context) error {
	o.stopUpkeep()
	o.stopGathering()
	// Without the turn the index's folder must stay locked, since someone may still be writing to it.
	if err := o.takeTurn(ctx); err != nil {
		return err
	}
	defer o.endTurn()
	for _, t := range o.targets {
		if ctx.Err() == nil {
			o.warnOf(t, t.table.KeepIndex())
		}
	}
	clear(o.targets)
	return o.destination.Close(ctx)
}

// WriteBatch never fails single messages: the whole batch comes again, and the receipts tell what to skip.
func (o *output) WriteBatch(ctx context.Context, batch service.MessageBatch) error {
	if err := o.takeTurn(ctx); err != nil {
		return err
	}
	defer o.endTurn()
	defer o.parser.Reuse()
	o.rows = slices.Grow(o.rows, len(batch))
	// That lets go of the messages, which the rows point into.
	defer clear(o.rows[:len(batch)])
	router := router{settings: o.destination.settings, parser: &o.parser, room: o.rows, open: map[source]*part{}}
	var unusable error
	for _, message := range batch {
		unusable = cmp.Or(unusable, router.add(message))
	}
	parts := slices.DeleteFunc(router.parts, func(p *part) bool { return len(p.rows) == 0 })
	errs := slices.Repeat([]error{unusable}, len(parts))
	if unusable == nil {
		o.writeParts(ctx, parts, errs)
	}
	err := cmp.Or(unusable, cmp.Or(errs...))
	for _, p := range parts {
		o.targetOf(p).committed = nil
	}
	for i, p := range parts {
		switch t := o.targetOf(p); {
		case errs[i] != nil:
			t.sequence.Fail(p.rows[0].position)
		case err != nil && p.isWritten:
			t.committed = append(t.committed, p.digest())
		}
	}
	if len(parts) > 0 {
		o.limitWaitingKeys()
		o.lastWrite = time.Now()
	}
	return err
}

func (o *output) targetOf(p *part) *target {
	if o.targets[p.name] == nil {
		o.targets[p.name] = &target{table: o.destination.lake.Table(p.name)}
	}
	return o.targets[p.name]
}

// writeParts writes the tables side by side, and the parts of each in order. It sets the error of each part.
func (o *output) writeParts(ctx context.Context, parts []*part, errs []error) {
	queues := map[*target][]int{}
	for i, p := range parts {
		queues[o.targetOf(p)] = append(queues[o.targetOf(p)], i)
	}
	var group errgroup.Group
	group.SetLimit(parallelTables)
	for t, queue := range queues {
		group.Go(func() error {
			var err error
			for _, i := range queue {
				if err == nil {
					err = about(parts[i].source, parts[i].name, o.write(ctx, t, parts[i]))
				}
				errs[i] = err
			}
			return nil
		})
	}
	_ = group.Wait() // the errors are in errs
}

func (o *output) write(ctx context.Context, t *target, p *part) error {
	thorough := false
	for try := 1; ; try++ {
		w := &writer{destination: o.destination, target: t, part: p, thorough: thorough}
		committed, err := w.write(ctx)
		switch {
		case errors.Is(err, errMisfit) && !thorough:
			thorough = true
		case errors.Is(err, errMisfit):
			return refuse("a mapping has damaged a message's commit_time; leave it as it is")
		case errors.Is(err, catalog.ErrConflict) && try < mostTries:
		case committed:
			o.tidy(ctx, t, w.pace())
			return nil
		default:
			return err
		}
	}
}
