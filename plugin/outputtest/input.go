// Package outputtest runs an output in a test, and takes the place of the mssql_cdc input towards it.
// It is for this project's tests, and may change in any release.
package outputtest

import (
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"sync"

	"github.com/redpanda-data/benthos/v4/public/service"
	"github.com/tidwall/gjson"

	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/internal/sink/link"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/change"
)

// What an output and an input tell each other, for tests that cannot import it.
type (
	Owner   = link.Owner
	Table   = link.Table
	Receipt = link.Receipt
	Refusal = link.Refusal
)

// Input records what an output tells it. Set its fields only between writes.
type Input struct {
	Identity Owner
	// TurnsAway makes Admit answer false, as after a restore of the destination.
	TurnsAway bool
	// OthersReading is the answer of IsReading.
	OthersReading bool

	// mu guards the rest.
	mu              sync.Mutex
	blocked         map[string]Refusal
	destination     string
	held, confirmed []Receipt
}

// NewInput returns the input of a checkpoint for the database shop.
func NewInput(checkpoint string) *Input {
	return &Input{Identity: Owner{Checkpoint: checkpoint, Key: "mssql_cdc", Server: "db:1433", Database: "shop"}, blocked: map[string]Refusal{}}
}

// Position returns positions that rise with n.
func Position(n int) string { return fmt.Sprintf("%054X", n) }

// Message returns an envelope with the metadata and the context that the input would give it.
func (in *Input) Message(table change.Table, envelope string) *service.Message {
	op := gjson.Get(envelope, "op").Str
	var key []byte
	if change.Op(op) == change.Read {
		key = []byte(gjson.Get(envelope, "key").Raw)
	}
	ctx := change.WithTenure(context.Background(), change.Tenure{Checkpoint: in.Identity.Checkpoint, Number: 1})
	message := service.NewMessage([]byte(envelope)).WithContext(link.WithInput(ctx, in))
	info, _ := json.Marshal(table) // strings, numbers and booleans cannot fail
	message.MetaSet(change.MetaTableInfo, string(info))
	message.MetaSet(change.MetaDatabaseSchema, table.Schema)
	message.MetaSet(change.MetaTable, table.Name)
	message.MetaSet(change.MetaOperation, op)
	message.MetaSet(link.MetaOrigin, string(link.NewOrigin(gjson.Get(envelope, "position").Str, key, in.Identity.Checkpoint)))
	return message
}

// Owner implements link.Input.
func (in *Input) Owner() Owner { return in.Identity }

// IsReading implements link.Input.
func (in *Input) IsReading(context.Context, string) (bool, error) { return in.OthersReading, nil }

// Admit implements link.Input.
func (in *Input) Admit(destination string, held []Receipt) bool {
	in.mu.Lock()
	defer in.mu.Unlock()
	in.destination, in.held = destination, slices.Clone(held)
	return !in.TurnsAway
}

// Confirm implements link.Input.
func (in *Input) Confirm(destination string, written []Receipt) {
	in.mu.Lock()
	defer in.mu.Unlock()
	in.destination, in.confirmed = destination, slices.Clone(written)
}

// Block implements link.Input.
func (in *Input) Block(destination string, refusal Refusal) {
	in.mu.Lock()
	defer in.mu.Unlock()
	in.blocked[destination] = refusal
}

// Unblock implements link.Input.
func (in *Input) Unblock(destination string) {
	in.mu.Lock()
	defer in.mu.Unlock()
	delete(in.blocked, destination)
}

// Blocked returns the last refusal of each destination that has taken no batch since.
func (in *Input) Blocked() []Refusal {
	in.mu.Lock()
	defer in.mu.Unlock()
	return slices.Collect(maps.Values(in.blocked))
}

// Receipts returns what the last Admit and the last Confirm were given, and by which destination.
func (in *Input) Receipts() (destination string, held, confirmed []Receipt) {
	in.mu.Lock()
	defer in.mu.Unlock()
	return in.destination, in.held, in.confirmed
}
