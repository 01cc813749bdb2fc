package kafka

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	"github.com/redpanda-data/benthos/v4/public/service"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/internal/conf"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/internal/sink"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/internal/sink/link"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/change"
)

// mostAtOnce is the most records that are flushed together.
const mostAtOnce = 1 << 20

// output is called for one batch at a time.
type output struct {
	connection connection
	// client asks about topics, and writes no records.
	client *kgo.Client
	// producerOptions makes them anew for each client, since a client writes to its list of codecs.
	producerOptions func() []kgo.Opt
	timeout         time.Duration
	exactlyOnce     bool
	recorder        *recorder
	topics          *topicSet
	// transactor is set while an output with exactly_once runs.
	transactor *transactor

	parser change.Parser
	// producer is nil after a failure, from which a client does not always recover: it never takes to a topic that was made again.
	producer *kgo.Client
	// atOnce falls to 1 on a failure and doubles with each success. The input sends everything behind a
	// failed record again, so a lasting fault in one topic would otherwise fill the others with copies.
	atOnce int
}

func newOutput(parsed *service.ParsedConfig, log *service.Logger) (*output, error) {
	fields := conf.NewReader(parsed)
	o := &output{
		recorder:    readRecorder(fields),
		connection:  readConnection(fields, log),
		timeout:     fields.Duration(time.Second, fieldTimeout),
		exactlyOnce: fields.Bool(fieldExactlyOnce),
		topics:      &topicSet{create: fields.Bool(fieldCreateTopics), log: log, ids: map[string]string{}},
		atOnce:      mostAtOnce,
	}
	codec := codecs[fields.Choice(compressions, fieldCompression)]
	o.producerOptions = func() []kgo.Opt { return producerOptions(codec, o.recorder.maxBytes, o.timeout) }
	err := fields.Err()
	if err != nil {
		return nil, err
	}
	if o.client, err = o.connection.newClient(); err != nil {
		return nil, err
	}
	o.topics.client = o.client
	return o, nil
}

func (o *output) Connect(ctx context.Context) error {
	if err := o.client.Ping(ctx); err != nil {
		return connectFailure(err)
	}
	return nil
}

func (o *output) Close(context.Context) error {
	if o.transactor != nil {
		o.transactor.withdraw()
	}
	o.dropProducer()
	o.client.Close()
	return nil
}

func (o *output) dropProducer() {
	if o.producer != nil {
		o.producer.Close()
		o.producer = nil
	}
}

// WriteBatch rejects the first message that fails and all behind it, which keeps them in order.
func (o *output) WriteBatch(ctx context.Context, batch service.MessageBatch) error {
	if !o.isAdmitted(ctx, batch) {
		return nil
	}
	entries, stop, unusable := o.prepare(ctx, batch)
	if o.exactlyOnce {
		// A rejection aborts the transaction, so it must never say that a part has been written.
		if unusable != nil {
			return unusable
		}
		return o.writeInTransaction(ctx, batch, entries)
	}

	for len(entries) > 0 {
		if o.producer == nil {
			var err error
			if o.producer, err = o.connection.newClient(o.producerOptions()...); err != nil {
				return err
			}
		}
		run := o.nextRun(entries)
		if failed, err := o.write(ctx, o.producer, batch, run); err != nil {
			o.atOnce = 1
			o.dropProducer()
			return sink.RejectFrom(batch, failed, err)
		}
		o.atOnce, entries = min(2*o.atOnce, mostAtOnce), entries[len(run):]
	}
	if unusable != nil {
		return sink.RejectFrom(batch, stop, unusable)
	}
	return nil
}

// isAdmitted is false for a batch whose input has gone back, and will send it again. One that mixes inputs is written unless all have.
func (o *output) isAdmitted(ctx context.Context, batch service.MessageBatch) bool {
	inputs := sink.Inputs(batch)
	admitted := len(inputs) == 0
	for _, input := range inputs {
		logInput, follows := input.(link.LogInput)
		admitted = !follows || logInput.AdmitTo(ctx, o) || admitted
	}
	return admitted
}

// prepare returns the records of the messages below `stop`, whose topics exist. The message there, if any, cannot be written.
func (o *output) prepare(ctx context.Context, batch service.MessageBatch) (entries []entry, stop int, unusable error) {
	entries, stop, err := o.recorder.entries(ctx, batch)
	if err != nil {
		unusable = messageFailure(batch[stop], err)
	}
	wanted := o.unknownTopics(batch, entries)
	if len(wanted) == 0 {
		return entries, stop, unusable
	}
	ctx, cancel := context.WithTimeout(ctx, o.timeout)
	defer cancel()
	failures, err := o.topics.ensure(ctx, wanted)
	first := slices.IndexFunc(entries, func(e entry) bool {
		_, known := o.topics.id(e.Topic)
		return !known && cmp.Or(failures[e.Topic], err) != nil
	})
	if first < 0 {
		return entries, stop, unusable
	}
	failed := &entries[first]
	table, position := sink.Locate(batch[failed.index])
	return entries[:first], failed.index, writeFailure(table, position, failed.Topic, cmp.Or(failures[failed.Topic], err))
}

// unknownTopics returns those that have yet to be looked up, with what they should keep if they are missing.
func (o *output) unknownTopics(batch service.MessageBatch, entries []entry) map[string]retention {
	wanted := map[string]retention{}
	for i := range entries {
		e := &entries[i]
		if _, seen := wanted[e.Topic]; seen || i > 0 && e.Topic == entries[i-1].Topic {
			continue
		}
		if _, known := o.topics.id(e.Topic); known {
			continue
		}
		wanted[e.Topic] = keepAll
		operation, _ := batch[e.index].MetaGet(change.MetaOperation)
		if table, err := o.parser.Table(batch[e.index]); err == nil {
			wanted[e.Topic] = o.recorder.retentionOf(table, change.Op(operation))
		}
	}
	return wanted
}

// nextRun returns the records to flush together. A notice waits for the rows before it, since it speaks of them.
func (o *output) nextRun(entries []entry) []entry {
	n := 1
	for ; n < len(entries); n++ {
		this, last := &entries[n], &entries[n-1]
		// A tombstone stays with its delete: the input can only send both again.
		if this.notice && !last.notice || n >= o.atOnce && this.index != last.index {
			break
		}
	}
	return entries[:n]
}

// write returns the index of the first message that may not have been written, and why.
func (o *output) write(ctx context.Context, producer *kgo.Client, batch service.MessageBatch, entries []entry) (failed int, _ error) {
	failures := send(ctx, producer, entries)
	if len(failures) == 0 {
		o.reportAppends(batch, entries)
		return 0, nil
	}
	first := failures[0]
	// If the wait was cut short, the client may still be using the records.
	if ctx.Err() == nil {
		o.reportLosses(ctx, batch, failures)
		o.reportAppends(batch, entries[:slices.IndexFunc(entries, func(e entry) bool { return e.index == first.index })])
	}
	// Only a transaction's write has a deadline. Over a slow link the same batch would miss it each time.
	if errors.Is(first.err, context.DeadlineExceeded) {
		first.err = explained(first.err, "the brokers have not taken the whole batch within "+fieldTimeout+"; if that goes on, raise it, or lower the input's batch.bytes")
	}
	table, position := sink.Locate(batch[first.index])
	return first.index, writeFailure(table, position, first.Topic, first.err)
}
