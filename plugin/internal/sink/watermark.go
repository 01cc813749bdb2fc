package sink

import (
	"errors"
	"hash/maphash"
	"strings"

	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/change"
)

// Watermark says which changes a destination's table has. It is stored in the same commit as they are.
type Watermark struct {
	// Position is that of link.Receipt. The table has every change below it.
	Position string
	// Passed tells that a later delete has followed the one change at Position, which must then not bring its row back.
	// Otherwise that position is applied again: the net changes of one LSN share it, and some may be missing.
	Passed bool
}

// Rules says how far positions can be relied on for one table.
type Rules struct {
	// Keyed tells that the source table has a key.
	Keyed bool
	// Counts tells that a change would show if it were applied twice, as in a replica without a key.
	Counts bool
	// Unordered tells that batches may overtake each other, so that nothing can be skipped.
	Unordered bool
	// Linked tells that the messages come straight from an input, which starts in its checkpoint's latest epoch.
	Linked bool
}

// ErrOlderEpoch refuses a reader whose positions all lie below the watermark. Passing over them would lose every new change.
var ErrOlderEpoch = errors.New("the table has changes of a later epoch than the checkpoint knows of, as when the cache was restored from a backup")

// The errors of a table that Counts. Any other table takes such messages, and lowers its watermark.
var (
	ErrEarlierFailed = errors.New("an earlier batch failed and has not come again, and a table without a key takes its changes only in order. " +
		"If a fallback took that batch, restart the pipeline and reload the table")
	ErrOvertaken = errors.New("a later change has overtaken this one, and a table without a key takes its changes only in order. " +
		"Take out what regroups the batches, such as group_by, and reload the table")
)

// Sequence is what an output remembers of one table's batches while one reader sends them. The zero Sequence is ready for use.
//
// A watermark alone would lose changes behind a processor that cuts batches up: if the first piece
// fails and the second is written, the first is below the watermark when it comes again.
type Sequence struct {
	// failed is the first position of the earliest batch that has failed and not been written since.
	failed string
	seen   seenPositions
	// begun tells that there has been a batch, and firstEpoch is that of the watermark which it found.
	begun      bool
	firstEpoch string
}

// Fail takes the table's first position in a batch that was not written.
func (s *Sequence) Fail(position string) {
	if position != "" && (s.failed == "" || position < s.failed) {
		s.failed = position
	}
}

// Restart forgets which changes were seen. It is for a table that another writer has added to.
func (s *Sequence) Restart() { s.seen = seenPositions{} }

// Begin returns the filter for one batch.
func (s *Sequence) Begin(stored Watermark, rules Rules) *Filter {
	const epochDigits = 4
	if !s.begun {
		s.begun, s.firstEpoch = true, stored.Position[:min(len(stored.Position), epochDigits)]
	}
	s.seen.start(stored.Position)
	return &Filter{sequence: s, rules: rules, skip: stored, next: stored, waits: s.failed != ""}
}

// Filter tells which of a batch's messages a table has already.
type Filter struct {
	sequence *Sequence
	rules    Rules
	// skip decides, and next is for the batches that follow. They differ so that the order within a batch loses nothing.
	skip, next Watermark
	// waits tells that a batch which failed earlier is still to come.
	waits bool
}

// Takes reports whether to apply a message. `pass` is its Stream.Pass. Asking twice gives the same answer.
func (f *Filter) Takes(op change.Op, position, pass string) (bool, error) {
	// A snapshot that began after the failure makes up for it.
	if f.waits && (position <= f.sequence.failed || pass > f.sequence.failed) {
		f.waits = false
	}
	switch {
	case f.rules.Linked && !f.rules.Unordered && position < f.sequence.firstEpoch:
		return false, ErrOlderEpoch
	case f.waits && f.rules.Counts:
		return false, ErrEarlierFailed
	case op.IsNotice(), f.rules.Unordered:
		return true, nil
	case op == change.Read && f.rules.Keyed:
		f.rewind(position)
		return true, nil
	}
	if f.isBehind(position) {
		if !f.sequence.seen.lacks(position) {
			return false, nil
		}
		if f.rules.Counts {
			return false, ErrOvertaken
		}
		f.rewind(position)
	}
	f.sequence.seen.add(position)
	if !f.waits {
		f.raise(op, position)
	}
	return true, nil
}

func (f *Filter) isBehind(position string) bool {
	if f.skip.Passed || !f.rules.Keyed {
		return position <= f.skip.Position
	}
	return position < f.skip.Position
}

// rewind is for a message that may set a row back, such as a snapshot row in a batch that is sent again.
// The changes behind it must then be applied again too.
func (f *Filter) rewind(position string) {
	if position < f.skip.Position {
		f.skip = Watermark{Position: position}
		f.next = f.skip
	}
}

func (f *Filter) raise(op change.Op, position string) {
	if position <= f.next.Position {
		return
	}
	// A net window sends its extra deletes first, at positions above its other changes.
	if op == change.Delete && f.rules.Keyed {
		f.next.Passed = !IsShared(f.next.Position)
		return
	}
	f.next = Watermark{Position: position}
}

// IsShared reports whether a position is that of net changes, many of which can have the same.
func IsShared(position string) bool {
	// The epoch and the LSN come first, and then the command, which is this for a net change.
	const commandAt, netCommand = 24, "FFFFFFFE"
	return len(position) > commandAt && strings.HasPrefix(position[commandAt:], netCommand)
}

// Watermark returns the one to store with the batch.
func (f *Filter) Watermark() Watermark { return f.next }

// Committed tells that the batch was written.
func (f *Filter) Committed() {
	if !f.waits {
		f.sequence.failed = ""
	}
}

// seenGeneration is the least number of a table's latest changes that are remembered. It is well above the size of a batch.
const seenGeneration = 1 << 15

// seenPositions tells a change that is sent again from one that was overtaken.
type seenPositions struct {
	started bool
	// Every change above floor that a Filter has taken is in older or newer, as a hash.
	floor        string
	older, newer []uint64
	// olderTop and top are the highest position when `older` was full, and now.
	olderTop string
	top      []byte
	// index has the same hashes. It is built only when a change is below the watermark.
	index map[uint64]bool
}

var positionSeed = maphash.MakeSeed()

func (s *seenPositions) start(floor string) {
	if !s.started {
		s.started, s.floor = true, floor
	}
}

func (s *seenPositions) add(position string) {
	if len(s.newer) == seenGeneration {
		s.floor, s.olderTop = max(s.floor, s.olderTop), string(s.top)
		s.older, s.newer, s.index = s.newer, s.older[:0], nil
	}
	hash := maphash.String(positionSeed, position)
	s.newer = append(s.newer, hash)
	if s.index != nil {
		s.index[hash] = true
	}
	// It is copied so that it does not keep its message alive.
	if position > string(s.top) {
		s.top = append(s.top[:0], position...)
	}
}

// lacks reports whether a position is known never to have been taken.
func (s *seenPositions) lacks(position string) bool {
	if position <= s.floor {
		return false
	}
	if s.index == nil {
		s.index = make(map[uint64]bool, len(s.older)+len(s.newer))
		for _, hashes := range [][]uint64{s.older, s.newer} {
			for _, hash := range hashes {
				s.index[hash] = true
			}
		}
	}
	return !s.index[maphash.String(positionSeed, position)]
}
