package kafka

import (
	"bytes"
	"cmp"
	"context"
	"encoding/binary"
	"errors"
	"slices"
	"sync/atomic"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
	"golang.org/x/sync/semaphore"
)

const (
	fetchBytes = 8 << 20
	// fetchWaitMillis is for a new leader that has yet to catch up.
	fetchWaitMillis = 100
)

var errNoTopic = errors.New("it does not exist")

// view is the values in a cache's topic. It is safe for concurrent use.
//
// It follows transactions itself. As a read_committed consumer it would stall behind one that
// a killed reader has left open, and the successor needs the checkpoint's id before it may fence that.
type view struct {
	client       *kgo.Client
	topic        string
	decompressor kgo.Decompressor
	// next is the first offset that has not been read. It changes only under lock.
	next atomic.Int64

	// lock guards the following. A waiter leaves when its context ends.
	lock *semaphore.Weighted
	// info has no leaders if it must be looked up.
	info   topicInfo
	values map[string]*kgo.Record
	// open has the records of each producer's unfinished transaction.
	open map[int64][]*kgo.Record
}

func newView(client *kgo.Client, topic string) *view {
	v := &view{client: client, topic: topic, decompressor: kgo.DefaultDecompressor(), lock: semaphore.NewWeighted(1)}
	v.startOver()
	return v
}

func (v *view) startOver() {
	v.values, v.open = map[string]*kgo.Record{}, map[int64][]*kgo.Record{}
	v.next.Store(0)
}

// get first reads up to where the topic ends now. The value must not be changed.
func (v *view) get(ctx context.Context, key string) (value []byte, found bool, err error) {
	for {
		value, found, err = v.tryGet(ctx, key)
		if !kerr.IsRetriable(err) || pause(ctx) != nil {
			return value, found, err
		}
	}
}

func (v *view) tryGet(ctx context.Context, key string) (value []byte, found bool, _ error) {
	// This is outside the lock, or the readers of many databases would wait for each other's round trips.
	read := v.next.Load()
	ends, endErr := endOffsets(ctx, v.client, map[string]int{v.topic: 1})
	if err := v.lock.Acquire(ctx, 1); err != nil {
		return nil, false, errors.Join(endErr, err)
	}
	defer v.lock.Release(1)
	if endErr != nil || v.info.leaders == nil {
		if err := v.locate(ctx); err != nil {
			return nil, false, err
		}
	}
	if endErr != nil {
		return nil, false, endErr
	}

	end := ends[v.topic][cachePartition]
	if end < read {
		v.startOver() // a broker has lost records
	}
	for v.next.Load() < end {
		if err := v.fetch(ctx); err != nil {
			v.info.leaders = nil
			return nil, false, err
		}
	}
	record := v.values[key]
	if record == nil || record.Value == nil {
		return nil, false, nil
	}
	return record.Value, true, nil
}

// locate finds the leader, and notices a topic that was deleted or made again.
func (v *view) locate(ctx context.Context) error {
	infos, err := lookUp(ctx, v.client, false, v.topic)
	if err != nil {
		return err
	}
	info := infos[v.topic]
	switch {
	case info.isMissing():
		v.startOver()
		return errNoTopic
	case info.err != nil:
		return info.err
	case len(info.leaders) == 0 || info.leaders[cachePartition] < 0:
		return kerr.LeaderNotAvailable
	case info.id != v.info.id:
		v.startOver()
	}
	v.info = info
	return nil
}

func (v *view) fetch(ctx context.Context) error {
	partition := kmsg.NewFetchRequestTopicPartition()
	partition.Partition, partition.FetchOffset, partition.PartitionMaxBytes = cachePartition, v.next.Load(), fetchBytes
	request := kmsg.NewPtrFetchRequest()
	request.MaxWaitMillis, request.MinBytes, request.MaxBytes = fetchWaitMillis, 1, fetchBytes
	request.Topics = []kmsg.FetchRequestTopic{{Topic: v.topic, TopicID: v.info.id, Partitions: []kmsg.FetchRequestTopicPartition{partition}}}
	response, err := request.RequestWith(ctx, v.client.Broker(int(v.info.leaders[cachePartition])))
	if err != nil {
		return err
	}
	if err := kerr.ErrorForCode(response.ErrorCode); err != nil {
		return err
	}
	for _, topic := range response.Topics {
		for i := range topic.Partitions {
			if err := v.take(ctx, &topic.Partitions[i]); err != nil {
				return err
			}
		}
	}
	return nil
}

func (v *view) take(ctx context.Context, answer *kmsg.FetchResponseTopicPartition) error {
	options := kgo.ProcessFetchPartitionOpts{KeepControlRecords: true, Offset: v.next.Load(), Topic: v.topic, Partition: cachePartition}
	fetched, next := kgo.ProcessFetchPartition(options, answer, v.decompressor, nil)
	if errors.Is(fetched.Err, kerr.OffsetOutOfRange) {
		return v.startAtFirst(ctx)
	}
	if fetched.Err != nil {
		return fetched.Err
	}
	for _, record := range fetched.Records {
		v.follow(record)
	}
	v.next.Store(next)
	return nil
}

// startAtFirst is for a topic that no longer has the next offset, as after kafka-delete-records.
func (v *view) startAtFirst(ctx context.Context) error {
	starts, err := kadm.NewClient(v.client).ListStartOffsets(ctx, v.topic)
	if err := cmp.Or(err, starts.Error()); err != nil {
		return err
	}
	v.startOver()
	v.next.Store(starts[v.topic][cachePartition].Offset)
	return kerr.OffsetNotAvailable // which is tried again, from the topic's present end
}

func (v *view) follow(record *kgo.Record) {
	switch {
	case record.Attrs.IsControl():
		if isCommit(record) {
			for _, committed := range v.open[record.ProducerID] {
				v.apply(committed)
			}
		}
		delete(v.open, record.ProducerID)
	case record.Attrs.IsTransactional():
		v.open[record.ProducerID] = append(v.open[record.ProducerID], record)
	default:
		v.apply(record)
	}
}

// isCommit reads a control record's key: two bytes of version, and two of type.
func isCommit(marker *kgo.Record) bool {
	return len(marker.Key) >= 4 && kmsg.ControlRecordKeyType(binary.BigEndian.Uint16(marker.Key[2:])) == kmsg.ControlRecordKeyTypeCommit
}

// apply goes by offsets, as compaction does, although a transaction's records come when it commits.
func (v *view) apply(record *kgo.Record) {
	last := v.values[string(record.Key)]
	isAdd := slices.ContainsFunc(record.Headers, func(header kgo.RecordHeader) bool { return header.Key == addHeader })
	if last != nil && (last.Offset > record.Offset || isAdd && last.Value != nil) {
		return
	}
	// The record itself would keep all that was fetched with it in memory.
	v.values[string(record.Key)] = &kgo.Record{Offset: record.Offset, Value: bytes.Clone(record.Value)}
}
