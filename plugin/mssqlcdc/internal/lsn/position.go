package lsn

import (
	"cmp"
	"encoding/binary"
	"encoding/hex"
	"math"
)

// Position is the place of one change in its table's history, or a place
// between two transactions.
type Position struct {
	// LSN is that of the transaction's commit.
	LSN LSN
	// Seq is __$seqval.
	Seq LSN
	// Command is __$command_id + 1, or 0 where the row has none.
	Command uint32
	// Step orders the changes that share all the rest. For a row it is __$operation.
	Step uint8
}

// Before returns the position ahead of every change of the transaction at l.
func Before(l LSN) Position { return Position{LSN: l} }

// After returns the position behind every change of the transaction at l.
func After(l LSN) Position {
	return Position{LSN: l, Command: math.MaxUint32, Seq: Last, Step: math.MaxUint8}
}

// Between a transaction's changes and After lie, in this order, the places of
// what sums up the history so far.

// Net returns the place of a net change whose key last changed at l.
func Net(l LSN, step uint8) Position {
	return Position{LSN: l, Command: math.MaxUint32 - 1, Step: step}
}

// Snapshot returns the place of a row that was read once all changes up to l
// were committed. The number tells apart rows that have no key.
func Snapshot(l LSN, number uint64) Position {
	p := Position{LSN: l, Command: math.MaxUint32, Step: 1}
	binary.BigEndian.PutUint64(p.Seq[2:], number)
	return p
}

// IsShared reports whether many rows of a table with a key can be at p, as those of a snapshot or a net window are.
func (p Position) IsShared() bool { return p.Command >= math.MaxUint32-1 }

// Finished reports whether p lies behind its whole transaction.
func (p Position) Finished() bool { return p.Step == math.MaxUint8 }

// Inside reports whether p is the place of a change.
func (p Position) Inside() bool { return p.Step != 0 && !p.Finished() }

// Needs returns the lowest LSN that can hold a change after p.
func (p Position) Needs() LSN {
	if p.Finished() {
		return p.LSN.Next()
	}
	return p.LSN
}

// Compare gives the order of the change table's clustered index.
func (p Position) Compare(other Position) int {
	if p.LSN != other.LSN {
		return p.LSN.Compare(other.LSN)
	}
	if p.Command != other.Command {
		return cmp.Compare(p.Command, other.Command)
	}
	return cmp.Or(p.Seq.Compare(other.Seq), cmp.Compare(p.Step, other.Step))
}

// Less reports whether p comes before other.
func (p Position) Less(other Position) bool { return p.Compare(other) < 0 }

const positionBytes = 27

// Append appends the fixed-width text whose byte order is that of (epoch, p).
func (p Position) Append(dst []byte, epoch uint16) []byte {
	var raw [positionBytes]byte
	binary.BigEndian.PutUint16(raw[0:], epoch)
	copy(raw[2:], p.LSN[:])
	binary.BigEndian.PutUint32(raw[12:], p.Command)
	copy(raw[16:], p.Seq[:])
	raw[26] = p.Step
	return appendHex(dst, raw[:])
}

// ParsePosition reads what Append wrote.
func ParsePosition(text string) (p Position, epoch uint16, ok bool) {
	raw, err := hex.DecodeString(text)
	if err != nil || len(raw) != positionBytes {
		return p, 0, false
	}
	p = Position{LSN: LSN(raw[2:]), Command: binary.BigEndian.Uint32(raw[12:]), Seq: LSN(raw[16:]), Step: raw[26]}
	return p, binary.BigEndian.Uint16(raw), true
}
