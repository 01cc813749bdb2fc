package sqlserver

import (
	"database/sql/driver"
	"encoding/binary"
	"fmt"
	"strings"
	"unicode/utf16"
	"unicode/utf8"
	"unsafe"
)

// Most (max) values are short, and the driver reads a short type much faster. So they are
// selected in one of two columns, by length. Text comes as its UTF-16 bytes,
// because a single accent makes the driver's own decoding several times slower and larger.

func (c Column) shortAndLong(name string) []string {
	measured, short, long, fits := name, name, name, maxShortBytes
	if c.selection == asSplitText {
		// Text is cast even if it is announced as nvarchar: it may be stored as UTF-8, whose bytes are others.
		short, long = "CAST("+name+" AS nvarchar(4000))", "CAST("+name+" AS nvarchar(max))"
		if c.wire.HasCodePage() {
			fits = maxShortRunes
		} else {
			measured = long
		}
	}
	return []string{
		fmt.Sprintf("CASE WHEN DATALENGTH(%s) <= %d THEN CAST(%s AS varbinary(8000)) END", measured, fits, short),
		fmt.Sprintf("CASE WHEN DATALENGTH(%s) > %d THEN CAST(%s AS varbinary(max)) END", measured, fits, long),
	}
}

func (s selection) needsCompleting() bool {
	return s == asSplitText || s == asSplitBinary || s == asVariant || s == asMaskedText
}

// completeValues puts each value of a row at its column's Index, as the driver would give it.
func (s *Source) completeValues(values []driver.Value) {
	for i := range s.incomplete {
		column := &s.incomplete[i]
		own := values[column.Index:]
		switch column.selection {
		case asMaskedText:
			// The driver passes on the bytes of a code page that it does not know.
			if text, ok := own[0].(string); ok {
				own[0] = strings.ToValidUTF8(text, "\uFFFD")
			}
		case asVariant:
			if own[0] == nil {
				own[0] = own[3]
			}
		default:
			if own[0] == nil {
				own[0], own[1] = own[1], nil
			}
			if raw, ok := own[0].([]byte); ok && column.selection == asSplitText {
				own[0] = decodeUTF16(raw)
			}
		}
	}
}

// decodeUTF16 gives U+FFFD for half a surrogate pair, and for an odd last byte.
// It writes the text over raw for as long as that has room, so the caller must not use raw again.
func decodeUTF16(raw []byte) string {
	text, inPlace := raw[:0], true
	for read := 0; read < len(raw); {
		if inPlace {
			narrowed := narrowASCII(raw[len(text):], raw[read:])
			text, read = raw[:len(text)+narrowed], read+2*narrowed
			if read == len(raw) {
				break
			}
		}
		r, size := firstRune(raw[read:])
		read += size
		if inPlace && len(text)+utf8.RuneLen(r) > read {
			// Two bytes become three at most.
			text, inPlace = append(make([]byte, 0, len(text)+utf8.UTFMax+3*(len(raw)-read+1)/2), text...), false
		}
		text = utf8.AppendRune(text, r)
	}
	return unsafe.String(unsafe.SliceData(text), len(text))
}

// narrowASCII copies the characters that raw starts with, for as long as they are ASCII, and returns their number.
func narrowASCII(dst, raw []byte) (count int) {
	const notASCII = 0xFF80_FF80_FF80_FF80
	for ; len(raw) >= 16; raw, count = raw[16:], count+8 {
		first, second := binary.LittleEndian.Uint64(raw), binary.LittleEndian.Uint64(raw[8:])
		if (first|second)&notASCII != 0 {
			break
		}
		binary.LittleEndian.PutUint64(dst[count:], lowBytes(first)|lowBytes(second)<<32)
	}
	for ; len(raw) >= 2 && binary.LittleEndian.Uint16(raw) < utf8.RuneSelf; raw, count = raw[2:], count+1 {
		dst[count] = raw[0]
	}
	return count
}

// lowBytes makes 0x44332211 of 0x0044003300220011.
func lowBytes(units uint64) uint64 {
	pairs := (units | units>>8) & 0x0000FFFF_0000FFFF
	return (pairs | pairs>>16) & 0xFFFFFFFF
}

func firstRune(raw []byte) (r rune, size int) {
	if len(raw) < 2 {
		return utf8.RuneError, len(raw)
	}
	r = rune(binary.LittleEndian.Uint16(raw))
	if !utf16.IsSurrogate(r) {
		return r, 2
	}
	if len(raw) >= 4 {
		if pair := utf16.DecodeRune(r, rune(binary.LittleEndian.Uint16(raw[2:]))); pair != utf8.RuneError {
			return pair, 4
		}
	}
	return utf8.RuneError, 2
}
