package postgres

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/redpanda-data/benthos/v4/public/service"
	"golang.org/x/sync/errgroup"

	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/internal/sink"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/internal/sink/link"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/change"
)

func init() {
	service.MustRegisterBatchOutput(outputType, outputSpec(),
		func(parsed *service.ParsedConfig, resources *service.Resources) (service.BatchOutput, service.BatchPolicy, int, error) {
			o, err := newOutput(parsed, resources)
			if err != nil {
				return nil, service.BatchPolicy{}, 0, err
			}
			return sink.Reporting(o.destination.name, o, resources.Logger()), service.BatchPolicy{}, 1, nil
		})
	sink.RegisterInspector(outputType, openInspector)
}

// maxShapes bounds output.shapes.
const maxShapes = 1024

// output takes one batch at a time.
type output struct {
	settings      *settings
	destination   *destination
	log           *service.Logger
	rejectedRows  *service.MetricCounter
	watchInterval time.Duration

	parser change.Parser
	// rows serves batch after batch, since fresh memory costs more than filling it.
	rows []row
	// shapes outlast their batch, since making one costs more than writing a row.
	shapes  map[shapeID]*shape
	catalog *catalog
	records map[share]*record
	warned  map[string]bool
	// care is that of the next batch's first try.
	care care
	// maxTables is halved when the server runs out of locks.
	maxTables int
}

// catalog mirrors Postgres's. It is dropped when a batch fails, which may be because it was out of date.
type catalog struct {
	schemas map[string]*schema
	targets map[tableName]*target
	// placed has the tables that hold a receipt for each source table. It is nil until they have been read.
	placed map[fedTable][]tableName
}

// fedTable is a source table as one checkpoint reads it.
type fedTable struct {
	checkpoint string
	table      link.Table
}

func newCatalog() *catalog {
	return &catalog{schemas: map[string]*schema{}, targets: map[tableName]*target{}}
}

func (c *catalog) place(r *receipt) {
	source := fedTable{r.holder.Owner.Checkpoint, r.source}
	if !slices.Contains(c.placed[source], r.name) {
		c.placed[source] = append(c.placed[source], r.name)
	}
}

// record is what the output has seen of a share since it started. It outlasts failures.
type record struct {
	// serial is that of the last receipt that the output wrote. Any other means that someone else has been at the table.
	serial int64
	// written tells that a committed batch wrote to the table.
	written bool
	// sequence is for the messages of `input`.
	sequence sink.Sequence
	input    link.Input
	masks    sink.KeyMasks
	// overlaps tells that the last rows that looked new were there already, as when a table is snapshotted again.
	overlaps bool
	// rekeyed tells that the table has followed a change of the source's key.
	rekeyed bool
	// notBefore lets other sessions have the table between two tries to lock it.
	notBefore time.Time
	// postponed is when to try again an ALTER that the rows can do without.
	postponed time.Time
	// hasOlderRows tells whether a table without a key had rows when the snapshot `pass` began.
	pass         string
	hasOlderRows bool
}

// care is how much a try does to find the row that Postgres refuses.
type care int

const (
	// fast gives up at the first error.
	fast care = iota
	// careful puts a savepoint ahead of each statement, and halves one that fails.
	careful
	// immediate also has deferrable constraints checked by each statement, since a commit does not tell which row broke one.
	immediate
)

func newOutput(parsed *service.ParsedConfig, resources *service.Resources) (*output, error) {
	settings, err := parseSettings(parsed)
	if err != nil {
		return nil, err
	}
	destination, err := newDestination(settings, resources)
	if err != nil {
		return nil, err
	}
	return &output{
		settings: settings, destination: destination, log: resources.Logger(), watchInterval: watchInterval, maxTables: maxTables,
		rejectedRows: resources.Metrics().NewCounter("cdc_postgres_rejected_rows_total", "database", "table"),
		catalog:      newCatalog(), records: map[share]*record{}, warned: map[string]bool{},
	}, nil
}

func (o *output) Connect(ctx context.Context) error { return o.destination.ping(ctx) }

func (o *output) Close(ctx context.Context) error { return o.destination.Close(ctx) }

// WriteBatch never fails single messages: the whole batch comes again, and the receipts tell what to skip.
func (o *output) WriteBatch(ctx context.Context, batch service.MessageBatch) error {
	defer o.parser.Reuse()
	router := router{settings: o.settings, parser: &o.parser, maxTables: o.maxTables, messages: make([]routedMessage, 0, len(batch))}
	var err error
	for _, message := range batch {
		if refusal := router.add(message); err == nil {
			err = refusal
		}
	}
	for _, p := range router.parts {
		if err == nil {
			err = o.write(ctx, p)
		}
		if err != nil {
			o.noteFailure(p)
		}
	}
	return err
}

// write tries again at once after a refusal: with a fresh catalog it may work, and otherwise the row at fault is found.
func (o *output) write(ctx context.Context, p *part) error {
	var pause time.Duration
	for _, way := range p.routes {
		pause = max(pause, time.Until(o.recordFor(p, way).notBefore))
	}
	if pause > 0 {
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-time.After(pause):
		}
	}
	level := o.care
	for repeated := false; ; repeated = true {
		err := o.try(ctx, p, level)
		if err == nil {
			return nil
		}
		o.catalog, o.care = newCatalog(), fast
		if hasState(err, outOfMemory) && len(p.routes) > 1 {
			o.maxTables = len(p.routes) / 2
		}
		switch {
		case errors.Is(err, errCommit) && isAboutRow(err) && level == careful:
			level = immediate
		case sink.RefusalOf(err).Lasting && !repeated:
			level = careful
		default:
			return err
		}
	}
}

func (o *output) try(ctx context.Context, p *part, level care) error {
	o.rows = slices.Grow(o.rows[:0], len(p.messages))[:len(p.messages)]
	// That lets go of the messages, which the rows point into.
	defer clear(o.rows)
	o.parser.Reuse()
	// A mapping that makes names from values would otherwise fill the memory.
	if o.shapes == nil || len(o.shapes) > maxShapes {
		o.shapes = map[shapeID]*shape{}
	}

	// Postgres works on the first rows while the later ones are decoded.
	decoded := make(chan []row, len(p.messages)/sliceRows+1)
	var decoding errgroup.Group
	decoding.Go(func() error {
		defer close(decoded)
		d := decoder{settings: o.settings, parser: &o.parser, shapes: o.shapes}
		return d.run(p, o.rows, decoded)
	})
	t := &transaction{output: o, part: p, care: level, feed: feed{decoded: decoded}, awaitDecoder: decoding.Wait}
	err := t.run(ctx)
	_ = decoding.Wait() // the transaction has taken its error, unless it ended before it came to that
	return err
}

// recordFor forgets the order of an earlier input's messages. A new one starts from the checkpoint, and its positions may differ.
func (o *output) recordFor(p *part, way *route) *record {
	seen := o.records[way.share()]
	if seen == nil {
		seen = &record{}
		o.records[way.share()] = seen
	}
	if p.input != nil && seen.input != p.input {
		seen.input, seen.sequence = p.input, sink.Sequence{}
	}
	return seen
}

func (o *output) noteFailure(p *part) {
	for _, way := range p.routes {
		_, position := sink.Locate(way.first)
		o.recordFor(p, way).sequence.Fail(position)
	}
}

func (o *output) warnOnce(text string) {
	if !o.warned[text] {
		o.warned[text] = true
		o.log.Warnf("%s", text)
	}
}
