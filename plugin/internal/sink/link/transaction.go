package link

import "context"

// Transactor is an output that can commit a batch together with its checkpoint.
//
// The output only writes. The input commits when the batch is acknowledged, since only then is it
// whole: processors may have split it into several writes, or have dropped all of it.
type Transactor interface {
	// Fence returns the only producer that can write the checkpoint with this key, in the cache with this label.
	// Every earlier one is out by then, and its last transaction is committed or aborted.
	//
	// An error of Fence or Commit has the method Unreachable() bool, which tells whether waiting can mend it.
	Fence(ctx context.Context, cache, key string) (Producer, error)
}

// Producer has one transaction at a time. After any error it is closed, and the next Fence aborts what it has written.
type Producer interface {
	// Commit ends the transaction, with a value for the cache in it. After an error it may have committed or not.
	Commit(ctx context.Context, key string, value []byte) error
	Close()
}

// TransactionInput is an Input as a Transactor sees it.
type TransactionInput interface {
	// InTransaction calls `write` with the producer whose transaction is the batch's. It does
	// nothing for a batch that can no longer commit, which the input then sends or reads again.
	InTransaction(ctx context.Context, write func(Producer) error) error
}

type transactorKey struct{ stream string }

// SetTransactor makes the stream's inputs commit through an output, or with nil no longer.
func SetTransactor(resources StreamResources, transactor Transactor) {
	resources.SetGeneric(transactorKey{streamOf(resources)}, transactor)
}

// TransactorOf returns nil unless the stream has one.
func TransactorOf(resources StreamResources) Transactor {
	set, _ := resources.GetGeneric(transactorKey{streamOf(resources)})
	transactor, _ := set.(Transactor)
	return transactor
}
