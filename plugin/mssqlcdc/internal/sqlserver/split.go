package sqlserver

import (
	"database/sql/driver"
	"encoding/binary"
	"fmt"
	"unicode/utf16"
	"unicode/utf8"
)

// Most (max) values are short, and the driver reads a short type much faster. So they are
// selected in one of two columns, by length. Short text comes as its UTF-16 bytes,
// because a single accent makes the driver's own decoding several times slower.

func (c Column) shortAndLong(name string) []string {
	short, long, fits := name, name, maxShortBytes
	if c.Base == "varchar" {
		short, long, fits = "CAST("+name+" AS nvarchar(4000))", "CAST("+name+" AS nvarchar(max))", maxShortRunes
	}
	return []string{
		fmt.Sprintf("CASE WHEN DATALENGTH(%s) <= %d THEN CAST(%s AS varbinary(8000)) END", name, fits, short),
		fmt.Sprintf("CASE WHEN DATALENGTH(%s) > %d THEN %s END", name, fits, long),
	}
}

// joinSplit puts each (max) value of a row at its column's Index, as the driver would give it.
func (s *Source) joinSplit(values []driver.Value) {
	for i := range s.split {
		column := &s.split[i]
		if short, ok := values[column.Index].([]byte); !ok {
			values[column.Index] = values[column.Index+1]
		} else if column.Base != "varbinary" {
			values[column.Index] = decodeUTF16(short)
		}
	}
}

// decodeUTF16 gives U+FFFD for half a surrogate pair, and for an odd last byte, which is what a data mask leaves.
func decodeUTF16(raw []byte) string {
	text := make([]byte, 0, 3*maxShortRunes)
	for len(raw) >= 2 {
		const notASCII = 0xFF80_FF80_FF80_FF80
		if len(raw) >= 8 && binary.LittleEndian.Uint64(raw)&notASCII == 0 {
			text, raw = append(text, raw[0], raw[2], raw[4], raw[6]), raw[8:]
			continue
		}
		r := rune(binary.LittleEndian.Uint16(raw))
		if raw = raw[2:]; utf16.IsSurrogate(r) && len(raw) >= 2 {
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
