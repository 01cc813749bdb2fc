package kafka

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/redpanda-data/benthos/v4/public/service"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/internal/sink"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/internal/sink/link"
)

// transactionBatch is larger than the input's default, since a commit takes some tens of milliseconds whatever it holds.
var transactionBatch = link.Gathering{Rows: 25_000}

// mostTransactionTime is the brokers' default for transaction.max.timeout.ms.
const mostTransactionTime = 15 * time.Minute

// transactor implements link.Transactor. Its producers belong to the inputs, and outlast the output.
type transactor struct {
	connection connection
	options    func() []kgo.Opt
	timeout    time.Duration
	// maxBytes is the output's limit for a record.
	maxBytes  int
	resources *service.Resources
}

// offerTransactions has the stream's inputs commit through this output.
func (o *output) offerTransactions(resources *service.Resources) {
	o.transactor = &transactor{o.connection, o.producerOptions, o.timeout, o.recorder.maxBytes, resources}
	link.SetTransactor(resources, o.transactor)
	link.AskToGather(resources, transactionBatch)
}

func (t *transactor) withdraw() {
	if link.TransactorOf(t.resources) == t {
		link.SetTransactor(t.resources, nil)
	}
}

// Fence implements link.Transactor.
func (t *transactor) Fence(ctx context.Context, label, key string) (link.Producer, error) {
	ctx, cancel := context.WithTimeout(ctx, t.timeout)
	defer cancel()
	store, found := cacheWithLabel(ctx, t.resources, label)
	if !found {
		return nil, explained(remedied{fmt.Errorf("the cache %q is not a kafka cache, so no transaction can hold the checkpoint", label),
			"give the input's checkpoint_cache the label of one, with the output's brokers"}, "")
	}
	// It does not hold the checkpoint's id, so that a reader which has made a new one still fences the last.
	id := "mssql_cdc." + store.topic + "." + key
	client, err := t.connection.newClient(append(t.options(),
		kgo.TransactionalID(id), kgo.TransactionTimeout(min(2*t.timeout, mostTransactionTime)), kgo.RecordPartitioner(firstPartitionOf(store.topic)),
		// A checkpoint may fill a whole request, however small the rows must be.
		kgo.ProducerBatchMaxBytesFn(func(topic string) int32 {
			if topic == store.topic {
				return mostValueBytes
			}
			return int32(t.maxBytes)
		}),
	)...)
	if err != nil {
		return nil, err
	}
	p := &transactionalProducer{client: client, transactor: t, store: store}
	if err := p.fence(ctx); err != nil {
		client.Close()
		return nil, explained(fmt.Errorf("cannot take the transactional id %s: %w", id, err), "check brokers, tls and sasl")
	}
	return p, nil
}

// firstPartitionOf is the output's partitioner, but for the cache's topic.
func firstPartitionOf(cacheTopic string) kgo.Partitioner {
	return kgo.BasicConsistentPartitioner(func(topic string) func(*kgo.Record, int) int {
		if topic == cacheTopic {
			return func(*kgo.Record, int) int { return cachePartition }
		}
		return partitioner(topic)
	})
}

// transactionalProducer implements link.Producer. The input lets one goroutine use it at a time.
type transactionalProducer struct {
	client     *kgo.Client
	transactor *transactor
	store      *cache
	begun      bool
}

func (p *transactionalProducer) fence(ctx context.Context) error {
	ours, err := clusterID(ctx, p.client)
	if err != nil {
		return err
	}
	theirs, err := clusterID(ctx, p.store.client)
	if err != nil {
		return err
	}
	if ours != theirs {
		return remedied{errors.New("the cache and the output write to different clusters"), "give both the same brokers"}
	}
	if err := p.store.ensureTopic(ctx); err != nil {
		return err
	}
	for {
		id, _, err := p.client.ProducerID(ctx)
		switch {
		case err == nil && id < 0:
			return remedied{errors.New("these brokers have no transactions"), "set " + fieldExactlyOnce + ": false"}
		case !kerr.IsRetriable(err):
			return err
		case pause(ctx) != nil:
			return fmt.Errorf("%w (a cluster needs as many brokers as its transaction.state.log.replication.factor)", err)
		}
	}
}

func (p *transactionalProducer) begin() error {
	if p.begun {
		return nil
	}
	p.begun = true
	return p.client.BeginTransaction()
}

// Commit implements link.Producer.
func (p *transactionalProducer) Commit(ctx context.Context, key string, value []byte) error {
	ctx, cancel := context.WithTimeout(ctx, p.transactor.timeout)
	defer cancel()
	return explained(p.commit(ctx, key, value), "it is tried again")
}

func (p *transactionalProducer) commit(ctx context.Context, key string, value []byte) error {
	if err := p.begin(); err != nil {
		return err
	}
	p.begun = false
	if failures := send(ctx, p.client, []entry{{Record: p.store.record(key, value)}}); len(failures) > 0 {
		p.store.doubtTopic()
		err := fmt.Errorf("writing to the topic %s: %w", p.store.topic, failures[0].err)
		if errors.Is(err, kerr.MessageTooLarge) {
			return remedied{err, fmt.Sprintf("raise both that topic's max.message.bytes and the output's %s well above the checkpoint's %d bytes", fieldMaxMessageBytes, len(value))}
		}
		return err
	}
	return p.client.EndTransaction(ctx, kgo.TryCommit)
}

// Close implements link.Producer.
func (p *transactionalProducer) Close() { p.client.Close() }

// writeInTransaction needs no pause before a notice: a consumer sees all of a transaction or nothing.
func (o *output) writeInTransaction(ctx context.Context, batch service.MessageBatch, entries []entry) error {
	inputs := sink.Inputs(batch)
	if len(inputs) > 1 {
		return sink.Refuse(nil, "", errors.New("a batch holds the messages of several databases or inputs, which commit apart; with exactly_once, take out the batching that mixes them"))
	}
	var input link.TransactionInput
	if len(inputs) == 1 {
		input, _ = inputs[0].(link.TransactionInput)
	}
	if input == nil {
		return sink.Refuse(nil, "", errors.New("exactly_once needs messages that come straight from an mssql_cdc input; take out the buffer or the other input"))
	}
	return input.InTransaction(ctx, func(producer link.Producer) error {
		p, _ := producer.(*transactionalProducer)
		if p == nil || p.transactor != o.transactor {
			return sink.Refuse(nil, "", errors.New("the input does not commit through this output; "+
				"give only one output exactly_once, and move it out of output_resources and the input out of input_resources"))
		}
		if err := p.begin(); err != nil {
			return failure(nil, "", err, "it is tried again")
		}
		// The client waits without end for a record that it has sent. Here that is needless, since the transaction is aborted.
		ctx, cancel := context.WithTimeout(ctx, o.timeout)
		defer cancel()
		_, err := o.write(ctx, p.client, batch, entries)
		return err
	})
}
