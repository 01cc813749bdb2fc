// Package javajson spells strings and floats as Kafka Connect's JSON converter does, which leaves that to Jackson and Java.
// JSON allows other spellings, but a Kafka key with other bytes goes to another partition.
package javajson

import (
	"bytes"
	"math"
	"math/bits"
	"strconv"
	"unicode/utf16"
	"unicode/utf8"
)

// AppendString appends text, which must be valid UTF-8, as a JSON string. A character beyond U+FFFF becomes two escapes: \uD83D\uDE00.
func AppendString(dst []byte, text string) []byte {
	dst = append(dst, '"')
	for {
		n := plainLength(text)
		dst = append(dst, text[:n]...)
		if n == len(text) {
			return append(dst, '"')
		}
		r, size := utf8.DecodeRuneInString(text[n:])
		dst, text = appendEscaped(dst, r), text[n+size:]
	}
}

// firstOfFour is the lowest byte that starts a character of four bytes in UTF-8.
const firstOfFour = 0xF0

// plainLength counts the bytes before the first that needs an escape. It tests eight at once.
func plainLength(text string) int {
	const ones, highs = 0x0101010101010101, 0x8080808080808080
	n := 0
	for ; n+8 <= len(text); n += 8 {
		b := text[n : n+8]
		word := uint64(b[0]) | uint64(b[1])<<8 | uint64(b[2])<<16 | uint64(b[3])<<24 |
			uint64(b[4])<<32 | uint64(b[5])<<40 | uint64(b[6])<<48 | uint64(b[7])<<56
		// Subtracting n from a byte below n borrows, which sets a high bit that the byte lacked.
		borrowed := (word - ones*' ') | ((word ^ ones*'"') - ones) | ((word ^ ones*'\\') - ones)
		fourHighBits := word & (word << 1) & (word << 2) & (word << 3)
		if found := (borrowed&^word | fourHighBits) & highs; found != 0 {
			return n + bits.TrailingZeros64(found)/8
		}
	}
	for n < len(text) && text[n] >= ' ' && text[n] < firstOfFour && text[n] != '"' && text[n] != '\\' {
		n++
	}
	return n
}

func appendEscaped(dst []byte, r rune) []byte {
	const special, letters = "\"\\\b\f\n\r\t", `"\bfnrt`
	if i := bytes.IndexRune([]byte(special), r); i >= 0 {
		return append(dst, '\\', letters[i])
	}
	if utf16.RuneLen(r) == 1 {
		return appendUnit(dst, r)
	}
	high, low := utf16.EncodeRune(r)
	return appendUnit(appendUnit(dst, high), low)
}

func appendUnit(dst []byte, unit rune) []byte {
	const digits = "0123456789ABCDEF"
	return append(dst, '\\', 'u', digits[unit>>12], digits[unit>>8&0xF], digits[unit>>4&0xF], digits[unit&0xF])
}

// AppendFloat appends a finite float of 32 or 64 bits as toString does from Java 19 on: 1.0, 0.001, 1.0E7, 1.0E-4.
func AppendFloat(dst []byte, f float64, bitSize int) []byte {
	if size := math.Abs(f); size == 0 || size >= 1e-3 && size < 1e7 {
		dst = strconv.AppendFloat(dst, f, 'f', -1, bitSize)
		if f == math.Trunc(f) {
			dst = append(dst, ".0"...)
		}
		return dst
	}
	var buffer [32]byte
	text := strconv.AppendFloat(buffer[:0], f, 'E', -1, bitSize)
	if bytes.IndexByte(text, '.') < 0 {
		// Java writes at least two digits, and takes the nearest: the least float is 4.9E-324, not 5.0E-324.
		text = strconv.AppendFloat(buffer[:0], f, 'E', 1, bitSize)
	}
	digits, exponent, _ := bytes.Cut(text, []byte{'E'})
	dst = append(append(dst, digits...), 'E')
	if bytes.HasPrefix(exponent, []byte{'-'}) {
		dst = append(dst, '-')
	}
	return append(dst, bytes.TrimLeft(exponent, "+-0")...)
}
