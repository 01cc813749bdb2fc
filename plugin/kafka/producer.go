package kafka

import (
	"context"
	"math"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
)

const (
	// leastRequestBytes is what a request may always hold. Event Hubs hangs up on one of over 1,046,528 bytes.
	leastRequestBytes = 1_040_000
	// requestFramingBytes is more than a request adds to one record batch.
	requestFramingBytes = 4 << 10
)

// producerOptions add to the client's defaults, which are idempotence and acknowledgement by all in-sync replicas.
func producerOptions(codec kgo.CompressionCodec, maxBytes int, timeout time.Duration) []kgo.Opt {
	return []kgo.Opt{
		kgo.ProducerBatchCompression(codec),
		kgo.RecordDeliveryTimeout(timeout),
		kgo.ProducerBatchMaxBytes(int32(maxBytes)),
		kgo.BrokerMaxWriteBytes(int32(max(leastRequestBytes, maxBytes+requestFramingBytes))),
		kgo.RecordPartitioner(kgo.BasicConsistentPartitioner(partitioner)),
		// A failure takes with it all that is buffered for its partition. With nothing
		// sent before everything is buffered, no record can pass one that failed.
		kgo.ManualFlushing(),
		kgo.MaxBufferedRecords(math.MaxInt32),
		// By default the client writes on behind records that a broker has lost.
		kgo.StopProducerOnDataLossDetected(),
	}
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

// failedEntry may not have been written.
type failedEntry struct {
	*entry
	err error
}

// send returns the failures in order. The entries ahead of the first have been written, and have their offsets.
func send(ctx context.Context, client *kgo.Client, entries []entry) []failedEntry {
	if len(entries) == 0 {
		return nil
	}
	// The client calls promises one at a time.
	errs, waiting, done := map[*kgo.Record]error{}, len(entries), make(chan struct{})
	promise := func(record *kgo.Record, err error) {
		if err != nil {
			errs[record] = err
		}
		if waiting--; waiting == 0 {
			close(done)
		}
	}
	now := time.Now()
	for i := range entries {
		entries[i].Timestamp = now
		client.Produce(ctx, &entries[i].Record, promise)
	}
	if err := client.Flush(ctx); err != nil {
		return []failedEntry{{&entries[0], err}}
	}
	<-done
	var failures []failedEntry
	for i := 0; len(failures) < len(errs); i++ {
		if err := errs[&entries[i].Record]; err != nil {
			failures = append(failures, failedEntry{&entries[i], err})
		}
	}
	return failures
}
