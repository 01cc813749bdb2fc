package sqltype

import (
	"encoding/binary"
	"strings"
)

// Value is NULL when empty, and otherwise a marker byte and then the value's bytes as TDS sends them.
// Its type is known from where it stands.
type Value string

// Null is NULL of any type.
const Null Value = ""

const marker = "\x01"

// FromBytes wraps bytes that are already in wire form.
func FromBytes[B string | []byte](wire B) Value { return Value(marker + string(wire)) }

// Bytes returns the wire form of a value that is not NULL.
func (v Value) Bytes() string { return string(v[1:]) }

// Row is a sequence of values packed into one string: a table of offsets, then the values.
// A million rows are so a million allocations, none of which the garbage collector has to look into.
type Row string

// Pack makes a row.
func Pack(values ...Value) Row {
	offset := 4 * (len(values) + 1)
	size := offset
	for _, v := range values {
		size += len(v)
	}
	var packed strings.Builder
	packed.Grow(size)
	var scratch [128]byte
	offsets := binary.LittleEndian.AppendUint32(scratch[:0], uint32(offset))
	for _, v := range values {
		offset += len(v)
		offsets = binary.LittleEndian.AppendUint32(offsets, uint32(offset))
	}
	packed.Write(offsets)
	for _, v := range values {
		packed.WriteString(string(v))
	}
	return Row(packed.String())
}

// At returns one value. The empty row is NULL in every column.
func (r Row) At(i int) Value {
	if r == "" {
		return Null
	}
	o := r[4*i : 4*i+8]
	start := uint32(o[0]) | uint32(o[1])<<8 | uint32(o[2])<<16 | uint32(o[3])<<24
	end := uint32(o[4]) | uint32(o[5])<<8 | uint32(o[6])<<16 | uint32(o[7])<<24
	return Value(r[start:end])
}

// Unpack returns the first n values.
func (r Row) Unpack(n int) []Value {
	values := make([]Value, n)
	for i := range values {
		values[i] = r.At(i)
	}
	return values
}

func littleEndian(s string) uint64 {
	var n uint64
	for i := len(s) - 1; i >= 0; i-- {
		n = n<<8 | uint64(s[i])
	}
	return n
}

func appendLittleEndian(dst []byte, n uint64, size int) []byte {
	return binary.LittleEndian.AppendUint64(dst, n)[:len(dst)+size]
}

func fromLittleEndian(n uint64, size int) Value {
	buf := [9]byte{marker[0]}
	binary.LittleEndian.PutUint64(buf[1:], n)
	return Value(buf[:1+size])
}
