package kafka

import (
	"context"
	"math"
	"time"

	"github.com/redpanda-data/benthos/v4/public/service"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/internal/conf"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/internal/sink"
)

// mostAtOnce is the most records that are flushed together.
const mostAtOnce = 1 << 20

// output is called for one batch at a time.
type output struct {
	client   *kgo.Client
	recorder *recorder
	// atOnce falls to 1 on a failure and doubles with each success. The input sends everything behind a
	// failed record again, so a lasting fault in one topic would otherwise fill the others with copies.
	atOnce int
}

func newOutput(parsed *service.ParsedConfig, log *service.Logger) (*output, error) {
	fields := conf.NewReader(parsed)
	recorder := readRecorder(fields)
	options := readClient(fields, recorder.maxBytes, log)
	if err := fields.Err(); err != nil {
		return nil, err
	}
	// Idempotence and acknowledgement by all in-sync replicas are the client's defaults.
	client, err := kgo.NewClient(append(options,
		kgo.WithLogger(clientLog{log}),
		kgo.AllowAutoTopicCreation(),
		kgo.RecordPartitioner(kgo.BasicConsistentPartitioner(partitioner)),
		// A failure takes with it all that is buffered for its partition. With nothing
		// sent before everything is buffered, no record can pass one that failed.
		kgo.ManualFlushing(),
		kgo.MaxBufferedRecords(math.MaxInt32),
		// The default of 5 s would be the wait for a new topic or leader.
		kgo.MetadataMinAge(250*time.Millisecond),
	)...)
	if err != nil {
		return nil, err
	}
	return &output{client: client, recorder: recorder, atOnce: mostAtOnce}, nil
}

// partitioner hashes keys with murmur2, as Java clients do. Rows without a key stay together, and so in order.
func partitioner(topic string) func(*kgo.Record, int) int {
	byKey := kgo.StickyKeyPartitioner(nil).ForTopic(topic)
	return func(record *kgo.Record, partitions int) int {
		if record.Key == nil {
			return 0
		}
		return byKey.Partition(record, partitions)
	}
}

func (o *output) Connect(ctx context.Context) error {
	if err := o.client.Ping(ctx); err != nil {
		return connectFailure(err)
	}
	return nil
}

func (o *output) Close(context.Context) error {
	o.client.Close()
	return nil
}

// WriteBatch rejects the first message that fails and all behind it, which keeps them in order.
func (o *output) WriteBatch(ctx context.Context, batch service.MessageBatch) error {
	entries, stop, unusable := o.recorder.entries(ctx, batch)
	for len(entries) > 0 {
		run := o.nextRun(entries)
		if failed, err := o.send(ctx, run); err != nil {
			o.atOnce = 1
			table, position := sink.Locate(batch[failed.index])
			return sink.RejectFrom(batch, failed.index, writeFailure(table, position, failed.Topic, err))
		}
		o.atOnce, entries = min(2*o.atOnce, mostAtOnce), entries[len(run):]
	}
	if unusable != nil {
		return sink.RejectFrom(batch, stop, messageFailure(batch[stop], unusable))
	}
	return nil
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

// send returns the first entry that may not have been written, and why.
func (o *output) send(ctx context.Context, entries []entry) (*entry, error) {
	// The client calls promises one at a time.
	failures, waiting, done := map[*kgo.Record]error{}, len(entries), make(chan struct{})
	promise := func(record *kgo.Record, err error) {
		if err != nil {
			failures[record] = err
		}
		if waiting--; waiting == 0 {
			close(done)
		}
	}
	now := time.Now()
	for i := range entries {
		entries[i].Timestamp = now
		o.client.Produce(ctx, &entries[i].Record, promise)
	}
	if err := o.client.Flush(ctx); err != nil {
		return &entries[0], err
	}
	<-done
	for i := range entries {
		if err := failures[&entries[i].Record]; err != nil {
			return &entries[i], err
		}
	}
	return nil, nil
}

// clientLog passes on the client's warnings, which tell why a write waits.
type clientLog struct{ log *service.Logger }

func (clientLog) Level() kgo.LogLevel { return kgo.LogLevelWarn }

func (l clientLog) Log(_ kgo.LogLevel, text string, pairs ...any) {
	l.log.Warnf("Kafka client: %s %v", text, pairs)
}
