// Package link is what an mssql_cdc input and our outputs tell each other, beside the messages.
//
// An acknowledgement says only that a batch arrived once. Through the link the
// input also learns that a destination has since lost it, and why one is refused.
package link

import (
	"context"
	"sync"
)

// Owner says whose rows a destination holds.
type Owner struct {
	// Checkpoint is the id that all readers of one checkpoint share. A lost cache gives a new one.
	Checkpoint string
	// Key is the checkpoint_key, and Server the host and port in the connection string.
	Key, Server, Database string
}

// Table names a source table as its messages did before any processor.
type Table struct{ Schema, Name string }

// Receipt is what a destination stores about one source table, in the same commit as its rows.
type Receipt struct {
	Table Table
	// Serial rises with each commit that holds a message of the table, and is 0 if there has been none.
	Serial int64
	// Position is the highest of the changes applied. Notices do not count, nor do the snapshot rows of a table with a key.
	Position string
	// Through is empty, or a position up to which the input has said that nothing more was to come.
	// Without it, going back on a table that was quiet for longer than the retention would be a gap.
	Through string
}

// Refusal is why an output cannot take a batch. It quotes no values.
type Refusal struct {
	// Table and Position are those of the message at fault, and empty if no single one is.
	Table    Table
	Position string
	// Reason gives the cause and the remedy.
	Reason string
	// Lasting tells that only a person can mend it: a broken constraint, say, as opposed to a restart.
	Lasting bool
}

// Input is the input that a message came from. It is safe for concurrent use.
// A destination's name is that of Destination.Name.
type Input interface {
	Owner() Owner
	// Admit takes the receipts that a destination holds for a batch's tables, before the batch is applied.
	// If it returns false, the output writes nothing and acknowledges the batch: the destination has gone
	// back, and the input sends everything from there again. An error would not do, since a broker retries for ever.
	Admit(destination string, held []Receipt) bool
	// Confirm takes the receipts that a destination has committed, before the batch is acknowledged.
	Confirm(destination string, written []Receipt)
	// IsReading reports whether another checkpoint has a live reader in this input's database.
	IsReading(ctx context.Context, checkpoint string) (bool, error)
	// Block tells that a write has failed, and Unblock that one has worked.
	// The output's error alone may never reach the input: a broker retries it, and a fallback catches it.
	Block(destination string, refusal Refusal)
	Unblock(destination string)
}

type inputKey struct{}

// WithInput returns a context that carries the input.
func WithInput(ctx context.Context, input Input) context.Context {
	return context.WithValue(ctx, inputKey{}, input)
}

// InputOf returns the input in a message's context. A message that has been through a disk or a network has none.
func InputOf(ctx context.Context) (Input, bool) {
	input, ok := ctx.Value(inputKey{}).(Input)
	return input, ok
}

// Destination is an output that keeps receipts. The input asks it while no messages flow, and so does `status`.
type Destination interface {
	// Name is the same in every run of the same config, differs between two outputs of one pipeline, and holds no secret.
	Name() string
	// Receipts returns all that it holds for the owner. A table that has been dropped has none.
	Receipts(ctx context.Context, owner Owner) ([]Receipt, error)
	// Extend stores the Through of each receipt whose Serial is the one that it holds.
	Extend(ctx context.Context, owner Owner, receipts []Receipt) error
}

// Registry lists the destinations of one running config.
type Registry struct {
	// mu guards destinations.
	mu           sync.Mutex
	destinations map[string]Destination
}

// Resources is the part of Benthos's service.Resources that components share values through.
type Resources interface {
	GetOrSetGeneric(key, value any) (actual any, loaded bool)
}

type registryKey struct{}

// RegistryOf returns the registry that all components of a config share.
func RegistryOf(resources Resources) *Registry {
	shared, _ := resources.GetOrSetGeneric(registryKey{}, &Registry{destinations: map[string]Destination{}})
	return shared.(*Registry)
}

// Add lists a destination until remove is called. An output calls it when it is built, before it connects.
func (r *Registry) Add(destination Destination) (remove func()) {
	r.mu.Lock()
	defer r.mu.Unlock()
	name := destination.Name()
	r.destinations[name] = destination
	return func() {
		r.mu.Lock()
		defer r.mu.Unlock()
		if r.destinations[name] == destination {
			delete(r.destinations, name)
		}
	}
}

// Find returns the destination with a name, if the config has it.
func (r *Registry) Find(name string) (Destination, bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	destination, found := r.destinations[name]
	return destination, found
}
