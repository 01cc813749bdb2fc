package kafka

import (
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// These tests need a broker that fails on request, so they always use kfake.

func faultyRig(t *testing.T) (rig, *kfake.Cluster) {
	t.Parallel()
	cluster, err := kfake.NewCluster(kfake.NumBrokers(3), kfake.DefaultNumPartitions(1))
	require.NoError(t, err)
	t.Cleanup(cluster.Close)
	return rigOn(t, cluster.ListenAddrs()[0], "t"), cluster
}

func TestOutOfOrderSequenceTakesTheInputBackAlthoughTheTopicIsNoShorter(t *testing.T) {
	r, cluster := faultyRig(t)
	r.InsertRange("t", 1, 1, 1)
	p := r.spawn()
	r.awaitIDs(1)

	// The broker acknowledges the next record and drops it, and another producer's takes its place.
	id, dropped := cluster.TopicInfo(r.topic("t")).TopicID, make(chan error, 1)
	var dropping atomic.Bool
	cluster.ControlKey(int16(kmsg.Produce), func(request kmsg.Request) (kmsg.Response, error, bool) {
		topic := request.(*kmsg.ProduceRequest).Topics[0]
		if topic.TopicID != id || dropping.Swap(true) {
			return nil, nil, false
		}
		response := request.ResponseKind().(*kmsg.ProduceResponse)
		response.Topics = []kmsg.ProduceResponseTopic{{TopicID: topic.TopicID, Partitions: []kmsg.ProduceResponseTopicPartition{{BaseOffset: 1}}}}
		cluster.SleepControl(func() {
			dropped <- r.client.ProduceSync(t.Context(), &kgo.Record{Topic: r.topic("t"), Key: []byte(`{"id":1}`)}).FirstErr()
		})
		return response, nil, true
	})
	r.InsertRange("t", 2, 1, 1)
	require.NoError(t, <-dropped)
	r.InsertRange("t", 3, 1, 1)
	r.awaitIDs(3)
	assert.Contains(t, printed(p), wentBack)
}

func TestFailedTransactionsAddNoRepeat(t *testing.T) {
	for name, fault := range map[string]kfake.Fault{
		"write refused":  {Keys: []kmsg.Key{kmsg.Produce}, Err: kerr.InvalidRecord, Count: 3},
		"commit refused": {Keys: []kmsg.Key{kmsg.EndTxn}, Err: kerr.InvalidTxnState, Count: 3},
		"fenced":         {Keys: []kmsg.Key{kmsg.EndTxn}, Err: kerr.ProducerFenced, Count: 3},
	} {
		t.Run(name, func(t *testing.T) {
			r, cluster := faultyRig(t)
			r = r.with(settings{"batch": settings{"rows": 4}}, exactlyOnce)
			// A broker tries its output again by itself, with what is only a part of the transaction.
			r.rest = "pipeline: {processors: [{split: {size: 2}}]}\noutput: {broker: {outputs: [KAFKA, {drop: {}}]}}"
			r.InsertRange("t", 1, 1, 1)
			r.spawn()
			r.awaitIDs(1)
			faults := cluster.Fault(fault)
			r.InsertRange("t", 2, 12, 4)
			r.awaitIDs(13)
			assert.Equal(t, fault.Count, faults.Hits())
			assert.Equal(t, span(1, 13), r.ids(r.topic("t")))
		})
	}
}

func TestCommitWhoseAnswerIsLostIsNotRepeated(t *testing.T) {
	r, cluster := faultyRig(t)
	r = r.with(nil, exactlyOnce)
	r.InsertRange("t", 1, 1, 1)
	p := r.spawn()
	r.awaitIDs(1)

	// The next commit that holds a row goes through, by the test's client, and the reader hears of an error.
	before := cluster.PartitionInfo(r.topic("t"), 0).HighWatermark
	var forwarding atomic.Bool
	cluster.ControlKey(int16(kmsg.EndTxn), func(request kmsg.Request) (kmsg.Response, error, bool) {
		if cluster.PartitionInfo(r.topic("t"), 0).HighWatermark == before || forwarding.Swap(true) {
			return nil, nil, false
		}
		response := request.ResponseKind().(*kmsg.EndTxnResponse)
		response.ErrorCode = kerr.UnknownServerError.Code
		cluster.SleepControl(func() {
			commit := *request.(*kmsg.EndTxnRequest)
			answer, err := commit.RequestWith(t.Context(), r.client)
			if assert.NoError(t, err) {
				assert.Zero(t, answer.ErrorCode)
			}
		})
		return response, nil, true
	})
	r.InsertRange("t", 2, 3, 3)
	r.awaitPrinted(p, "cannot commit it")
	r.InsertRange("t", 5, 1, 1)
	r.awaitIDs(5)
	assert.Equal(t, span(1, 5), r.ids(r.topic("t")))
}

func TestTransactionThatRunsOutOfTimeSaysSo(t *testing.T) {
	r, cluster := faultyRig(t)
	r = r.with(nil, merged(exactlyOnce, settings{"timeout": "2s"}))
	r.InsertRange("t", 1, 1, 1)
	p := r.spawn()
	r.awaitIDs(1)

	// The broker takes no rows until the reader has given up on them.
	id, gaveUp := cluster.TopicInfo(r.topic("t")).TopicID, make(chan struct{})
	cluster.ControlKey(int16(kmsg.Produce), func(request kmsg.Request) (kmsg.Response, error, bool) {
		if request.(*kmsg.ProduceRequest).Topics[0].TopicID == id {
			cluster.SleepControl(func() { <-gaveUp })
		}
		return nil, nil, false
	})
	r.InsertRange("t", 2, 1, 1)
	r.awaitPrinted(p, "have not taken the whole batch within timeout")
	close(gaveUp)
	r.awaitIDs(2)

	// This is the answer to a commit that comes after the transaction's own timeout.
	cluster.Fault(kfake.Fault{Keys: []kmsg.Key{kmsg.EndTxn}, Err: kerr.ProducerFenced, Count: 3})
	r.InsertRange("t", 3, 1, 1)
	r.awaitPrinted(p, "if a batch takes longer than twice the output's timeout")
	r.awaitIDs(3)
	assert.Equal(t, span(1, 3), r.ids(r.topic("t")))
}

func TestCacheInAnotherClusterIsRefused(t *testing.T) {
	r, _ := faultyRig(t)
	other, err := kfake.NewCluster(kfake.NumBrokers(1), kfake.ClusterID("other"))
	require.NoError(t, err)
	defer other.Close()
	code, log := r.with(nil, merged(exactlyOnce, settings{"brokers": other.ListenAddrs()})).run()
	assert.Equal(t, 1, code)
	assert.Contains(t, log, "the cache and the output write to different clusters")
}
