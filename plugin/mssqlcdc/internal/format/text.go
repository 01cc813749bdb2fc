package format

import (
	"encoding/base64"
	"encoding/hex"
	"math"
	"strconv"
)

// appendString appends text, which must be valid UTF-8, as a JSON string.
func appendString(dst []byte, text string) []byte {
	dst = append(dst, '"')
	copied := 0
	for i := 0; i < len(text); {
		if i+8 <= len(text) && !needsEscape(text[i:i+8]) {
			i += 8
			continue
		}
		if c := text[i]; c < ' ' || c == '"' || c == '\\' {
			dst = appendEscaped(append(dst, text[copied:i]...), c)
			copied = i + 1
		}
		i++
	}
	return append(append(dst, text[copied:]...), '"')
}

// needsEscape tests eight bytes at once for a control character, quote or backslash.
func needsEscape(s string) bool {
	const ones, highs = 0x0101010101010101, 0x8080808080808080
	word := uint64(s[0]) | uint64(s[1])<<8 | uint64(s[2])<<16 | uint64(s[3])<<24 |
		uint64(s[4])<<32 | uint64(s[5])<<40 | uint64(s[6])<<48 | uint64(s[7])<<56
	// Subtracting n from a byte below n borrows, which sets a high bit that the byte lacked.
	borrowed := (word - ones*' ') | ((word ^ ones*'"') - ones) | ((word ^ ones*'\\') - ones)
	return borrowed&^word&highs != 0
}

func appendEscaped(dst []byte, c byte) []byte {
	switch c {
	case '"', '\\':
		return append(dst, '\\', c)
	case '\n':
		return append(dst, `\n`...)
	case '\r':
		return append(dst, `\r`...)
	case '\t':
		return append(dst, `\t`...)
	}
	return hex.AppendEncode(append(dst, `\u00`...), []byte{c})
}

func appendBase64(dst, raw []byte) []byte {
	return append(base64.StdEncoding.AppendEncode(append(dst, '"'), raw), '"')
}

func appendQuoted(dst, digits []byte) []byte {
	return append(append(append(dst, '"'), digits...), '"')
}

// hexDigits are those of one case.
type hexDigits [16]byte

var lowerHex, upperHex = (*hexDigits)([]byte("0123456789abcdef")), (*hexDigits)([]byte("0123456789ABCDEF"))

// guidPlaces says where the digits of each byte go. On the wire, the first three groups are reversed.
var guidPlaces = [16]uint8{7, 5, 3, 1, 12, 10, 17, 15, 20, 22, 25, 27, 29, 31, 33, 35}

func appendGUID(dst []byte, wire *[16]byte, digits *hexDigits) []byte {
	start := len(dst)
	dst = append(dst, `"00000000-0000-0000-0000-000000000000"`...)
	digits.fill(dst[start:], guidPlaces[:], wire[:])
	return dst
}

// fill writes the two digits of each byte at its place in a text.
func (d *hexDigits) fill(text []byte, places []uint8, raw []byte) {
	for i, b := range raw {
		pair := text[places[i]:][:2]
		pair[0], pair[1] = d[b>>4], d[b&0xF]
	}
}

// appendFloat appends the shortest number that reads back as the same float of that size.
func appendFloat(dst []byte, f float64, bits int) []byte {
	format := byte('f')
	if size := math.Abs(f); size != 0 && (size < 1e-6 || size >= 1e21) {
		format = 'e'
	}
	return strconv.AppendFloat(dst, f, format, -1, bits)
}
