package sqlserver

import (
	"database/sql/driver"
	"encoding/binary"
	"fmt"
	"strings"
	"unicode/utf16"
	"unicode/utf8"
)

// Most (max) values are short, and the driver reads a short type much faster. So they are
// selected in one of two columns, by length. Short text comes as its UTF-16 bytes,
// because a single accent makes the driver's own decoding several times slower.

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
		fmt.Sprintf("CASE WHEN DATALENGTH(%s) > %d THEN %s END", measured, fits, long),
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
		switch short, isShort := own[0].([]byte); {
		case column.selection == asMaskedText:
			// The driver passes on the bytes of a code page that it does not know.
			if text, ok := own[0].(string); ok {
				own[0] = strings.ToValidUTF8(text, "\uFFFD")
			}
		case column.selection == asVariant:
			if own[0] == nil {
				own[0] = own[3]
			}
		case !isShort:
			own[0] = own[1]
		case column.selection == asSplitText:
			own[0] = decodeUTF16(short)
		}
	}
}

// decodeUTF16 gives U+FFFD for half a surrogate pair, and for an odd last byte.
func decodeUTF16(raw []byte) string {
	text := make([]byte, 0, 3*maxShortRunes)
	for len(raw) >= 2 {
		const notASCII = 0xFF80_FF80_FF80_FF80
		if len(raw) >= 8 && binary.LittleEndian.Uint64(raw)&notASCII == 0 {
			text, raw = append(text, raw[0], raw[2], raw[4], raw[6]), raw[8:]
			continue
		}
		r := rune(binary.LittleEndian.Uint16(raw))
		raw = raw[2:]
		if utf16.IsSurrogate(r) && len(raw) >= 2 {
			if r = utf16.DecodeRune(r, rune(binary.LittleEndian.Uint16(raw))); r != utf8.RuneError {
				raw = raw[2:]
			}
		}
		text = utf8.AppendRune(text, r)
	}
	if len(raw) > 0 {
		text = utf8.AppendRune(text, utf8.RuneError)
	}
	return string(text)
}
