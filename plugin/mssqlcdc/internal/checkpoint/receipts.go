package checkpoint

import (
	"maps"

	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/internal/sink/link"
)

// Serials has, for each destination and table, the serial of the last receipt that the destination has confirmed.
// A destination that holds a lower one has gone back.
type Serials map[string]map[link.Table]int64

// Clone returns Serials that can be changed without changing s.
func (s Serials) Clone() Serials {
	if len(s) == 0 {
		return nil
	}
	clone := make(Serials, len(s))
	for destination, serials := range s {
		clone[destination] = maps.Clone(serials)
	}
	return clone
}

// Set records a serial.
func (s *Serials) Set(destination string, table link.Table, serial int64) {
	if *s == nil {
		*s = Serials{}
	}
	if (*s)[destination] == nil {
		(*s)[destination] = map[link.Table]int64{}
	}
	(*s)[destination][table] = serial
}

// Lost returns those of a destination's receipts that are older than what it has confirmed.
func (s Serials) Lost(destination string, held []link.Receipt) (lost []link.Receipt) {
	for _, receipt := range held {
		if receipt.Serial < s[destination][receipt.Table] {
			lost = append(lost, receipt)
		}
	}
	return lost
}

// Table returns the name under which destinations know the table.
func (i Identity) Table() link.Table { return link.Table{Schema: i.Schema, Name: i.Name} }

// Confirm records the receipts that a destination has committed. They are stored with the next acknowledgement.
func (k *Keeper) Confirm(generation int, destination string, written []link.Receipt) {
	k.mu.Lock()
	defer k.mu.Unlock()
	if generation != k.generation {
		return
	}
	for _, receipt := range written {
		k.serials.Set(destination, receipt.Table, max(receipt.Serial, k.serials[destination][receipt.Table]))
	}
}

// Lost is Serials.Lost for what has been confirmed so far. current is false if the generation has ended.
func (k *Keeper) Lost(generation int, destination string, held []link.Receipt) (lost []link.Receipt, current bool) {
	k.mu.Lock()
	defer k.mu.Unlock()
	return k.serials.Lost(destination, held), generation == k.generation
}

// Acknowledged returns the state that holds for every destination, with serials that are at least as new.
func (k *Keeper) Acknowledged() State {
	k.mu.Lock()
	defer k.mu.Unlock()
	return k.acknowledged()
}

func (k *Keeper) acknowledged() State {
	if k.acked == nil {
		return k.start
	}
	return k.withDestinations(*k.acked)
}

// withDestinations completes a batch's state for storing.
func (k *Keeper) withDestinations(state State) State {
	state = k.withAhead(state)
	state.Serials, state.Extents = k.serials.Clone(), maps.Clone(k.extents)
	return state
}

// Restart ends a generation, and has the next start from what `change` makes of the acknowledged state.
// The batches under way no longer count. Nothing is stored until Begin, so a reader that stops at the new state leaves the old one.
func (k *Keeper) Restart(generation int, change func(State) State) (restarted bool) {
	k.mu.Lock()
	defer k.mu.Unlock()
	if generation != k.generation {
		return false
	}
	k.startGeneration(change(k.acknowledged()))
	return true
}
