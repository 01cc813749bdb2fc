// Package lsn holds log sequence numbers and the positions built on them.
package lsn

import (
	"cmp"
	"encoding/binary"
	"encoding/hex"
	"fmt"
	"regexp"
	"strings"
)

// LSN is SQL Server's binary(10) log sequence number. The zero value is no LSN.
type LSN [10]byte

// First sorts before every LSN that a server has.
var First = LSN{9: 1}

// Last sorts after every LSN that a server can reach.
var Last = LSN{0xFF, 0xFF, 0xFF, 0xFF, 0xFF, 0xFF, 0xFF, 0xFF, 0xFF, 0xFF}

var written = regexp.MustCompile(`^(?:0[xX])?([[:xdigit:]]{8}):?([[:xdigit:]]{8}):?([[:xdigit:]]{4})$`)

// Parse reads 0x0000002A000001F80004, the same without 0x, or 0000002a:000001f8:0004.
func Parse(text string) (LSN, error) {
	var l LSN
	parts := written.FindStringSubmatch(strings.TrimSpace(text))
	if parts == nil {
		return l, fmt.Errorf("%q is not an LSN, which has 20 hex digits, as in 0x0000002A000001F80004", text)
	}
	_, err := hex.Decode(l[:], []byte(parts[1]+parts[2]+parts[3]))
	return l, err
}

// String prints the LSN as SQL Server does.
func (l LSN) String() string { return string(l.Append(make([]byte, 0, 22))) }

// Append appends String to dst.
func (l LSN) Append(dst []byte) []byte { return appendHex(append(dst, "0x"...), l[:]) }

// MarshalText implements encoding.TextMarshaler.
func (l LSN) MarshalText() ([]byte, error) { return l.Append(nil), nil }

// UnmarshalText implements encoding.TextUnmarshaler.
func (l *LSN) UnmarshalText(text []byte) (err error) {
	*l, err = Parse(string(text))
	return err
}

// IsZero reports whether l is no LSN.
func (l LSN) IsZero() bool { return l == LSN{} }

// Compare orders LSNs as the server does.
func (l LSN) Compare(other LSN) int {
	if high, otherHigh := binary.BigEndian.Uint64(l[:]), binary.BigEndian.Uint64(other[:]); high != otherHigh {
		return cmp.Compare(high, otherHigh)
	}
	return cmp.Compare(binary.BigEndian.Uint16(l[8:]), binary.BigEndian.Uint16(other[8:]))
}

// Less reports whether l comes before other.
func (l LSN) Less(other LSN) bool { return l.Compare(other) < 0 }

// Next returns l + 1.
func (l LSN) Next() LSN {
	for i := len(l) - 1; i >= 0; i-- {
		l[i]++
		if l[i] != 0 {
			break
		}
	}
	return l
}

// Prev returns l - 1.
func (l LSN) Prev() LSN {
	for i := len(l) - 1; i >= 0; i-- {
		l[i]--
		if l[i] != 0xFF {
			break
		}
	}
	return l
}

// Min returns the earlier of two LSNs.
func Min(a, b LSN) LSN {
	if b.Less(a) {
		return b
	}
	return a
}

// Max returns the later of two LSNs.
func Max(a, b LSN) LSN {
	if a.Less(b) {
		return b
	}
	return a
}

func appendHex(dst, src []byte) []byte {
	const digits = "0123456789ABCDEF"
	for _, b := range src {
		dst = append(dst, digits[b>>4], digits[b&0xF])
	}
	return dst
}
