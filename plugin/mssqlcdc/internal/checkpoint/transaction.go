package checkpoint

import (
	"context"
	"errors"
	"fmt"

	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/internal/sink/link"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/stop"
)

// With a link.Transactor, every write of the checkpoint is a transaction of one producer, and a batch's records are in
// the same transaction as its state. A producer begins by fencing all earlier ones and then reading the checkpoint,
// and any error ends it. So whatever commits goes on from exactly what has committed before, whoever holds the lock.

var errProducerReplaced = errors.New("the batch's transaction was aborted, because the checkpoint's lock changed hands")

// transactions is guarded by Keeper.saving.
type transactions struct {
	// transactor is nil unless batches commit with their checkpoints.
	transactor link.Transactor
	// producer is nil after an error.
	producer link.Producer
	// open tells that the batch in flight has records in the producer's transaction.
	open bool
	// aborted is why the batch in flight has lost its records.
	aborted error
	// firstRound is the lowest that has not been rejected.
	firstRound int
}

// CommitThrough makes each batch commit with its checkpoint. Call it before TakeOver, and let only one batch be in flight.
func (k *Keeper) CommitThrough(transactor link.Transactor) {
	k.saving.Lock()
	defer k.saving.Unlock()
	k.transactions.transactor = transactor
}

// Close ends the producer, if there is one.
func (k *Keeper) Close() {
	k.saving.Lock()
	defer k.saving.Unlock()
	k.dropProducer(ErrNotHeld)
}

// dropProducer leaves an open transaction for the next fence to abort, which the next flush brings about.
func (k *Keeper) dropProducer(cause error) {
	t := &k.transactions
	if t.producer == nil {
		return
	}
	t.producer.Close()
	if t.open {
		t.aborted = cause
	}
	t.producer, t.open, k.saved = nil, false, nil
}

// load reads the checkpoint, behind a fence if there is a transactor. `overtaken` then tells that
// it is newer than the last that this keeper knows of: another reader's, or a commit whose answer was lost.
func (k *Keeper) load(ctx context.Context) (stored State, overtaken bool, err error) {
	t := &k.transactions
	if t.transactor == nil {
		stored, err = k.store.Load(ctx)
		return stored, false, err
	}
	k.dropProducer(errProducerReplaced)
	producer, err := t.transactor.Fence(ctx, k.store.label, k.store.key)
	if err != nil {
		return stored, false, transactionError(err)
	}
	if stored, err = k.store.Load(ctx); err != nil {
		producer.Close()
		return stored, false, err
	}
	t.producer = producer
	known, _ := k.Saved()
	overtaken = stored.Tenure > known.Tenure || stored.Tables != nil && stored.Tenure == known.Tenure && k.store.sequence > k.sequence
	k.sequence = k.store.sequence
	return stored, overtaken, nil
}

// transactionError has a fault of the settings stop the input, and any other tried again.
func transactionError(err error) error {
	var marked interface{ Unreachable() bool }
	if errors.As(err, &marked) && !marked.Unreachable() {
		return stop.Faultf("exactly_once: %v", err)
	}
	return fmt.Errorf("%w: %w", ErrUnreachable, err)
}

// renewProducer replaces one that has failed. Only the lock's holder may, since it would fence another reader.
func (k *Keeper) renewProducer(ctx context.Context) error {
	if k.transactions.producer != nil {
		return nil
	}
	if !k.store.mayWrite() {
		return ErrNotHeld
	}
	stored, overtaken, err := k.load(ctx)
	if overtaken {
		k.mu.Lock()
		defer k.mu.Unlock()
		// Otherwise what this reader stores next would pass for the older copy.
		k.tenure = max(k.tenure, stored.Tenure)
		k.lastSaved = stored
		k.startGeneration(stored)
	}
	return err
}

// prepareTransaction reports whether a flush may go ahead. While a batch has records in the transaction, its commit stores all that the flush would.
func (k *Keeper) prepareTransaction(ctx context.Context) (due bool, _ error) {
	if k.transactions.transactor == nil {
		return true, nil
	}
	k.mu.Lock()
	begun := k.acked != nil
	k.mu.Unlock()
	if !begun || k.transactions.open {
		return false, nil
	}
	err := k.renewProducer(ctx)
	return err == nil, err
}

// InTransaction is that of link.TransactionInput. A batch's round rises with each rejection.
func (k *Keeper) InTransaction(ctx context.Context, generation, round int, write func(link.Producer) error) error {
	k.saving.Lock()
	defer k.saving.Unlock()
	t := &k.transactions
	if t.transactor == nil {
		return write(nil)
	}
	if round < t.firstRound || t.aborted != nil {
		return nil
	}
	if err := k.renewProducer(ctx); err != nil || generation != k.Generation() {
		return err
	}
	t.open = true
	err := write(t.producer)
	if err != nil {
		k.dropProducer(err)
	}
	return err
}

// Conclude takes the answer to the batch in flight, and commits the batch with its state unless that is an error.
// After an error of its own or in the answer, the whole batch must be sent again.
func (k *Keeper) Conclude(generation, round int, answer error) error {
	k.saving.Lock()
	defer k.saving.Unlock()
	t := &k.transactions
	err := answer
	if err == nil {
		err = t.aborted
	}
	if err == nil {
		// The producer bounds the wait. A shutdown must not cut a commit short.
		err = k.commitBatch(context.Background(), generation)
	}
	if t.open {
		k.dropProducer(err)
	}
	if err != nil {
		t.firstRound = round + 1
	}
	t.aborted = nil
	return err
}

// commitBatch commits nothing of a generation that has ended.
func (k *Keeper) commitBatch(ctx context.Context, generation int) error {
	if err := k.renewProducer(ctx); err != nil {
		return err
	}
	k.mu.Lock()
	if generation != k.generation {
		k.mu.Unlock()
		return nil
	}
	batch := k.pending[0]
	state := k.withDestinations(batch.state)
	k.mu.Unlock()
	if err := k.save(ctx, &batch.state, state); err != nil {
		return fmt.Errorf("cannot commit it with %s: %w", k, err)
	}
	// Under the same lock as the commit, or a flush in between would store the state before it.
	k.acknowledge(batch)
	return nil
}

// commit writes one copy, since a transaction cannot be torn.
func (k *Keeper) commit(ctx context.Context, state State) error {
	if !k.store.mayWrite() {
		return ErrNotHeld
	}
	raw, err := state.marshal(k.sequence + 1)
	if err != nil {
		return err
	}
	k.store.size.Store(int64(len(raw)))
	if err := k.transactions.producer.Commit(ctx, k.store.key, raw); err != nil {
		k.dropProducer(err)
		return transactionError(err)
	}
	k.sequence++
	k.transactions.open = false
	return nil
}
