package sqltype

import (
	"cmp"
	"encoding/binary"
	"regexp"
	"strings"
	"sync"
	"unicode"
	"unicode/utf16"
	"unicode/utf8"

	"golang.org/x/text/encoding"
	"golang.org/x/text/encoding/charmap"
	"golang.org/x/text/encoding/japanese"
	"golang.org/x/text/unicode/norm"

	"github.com/benthosmssqlcdc/benthos-mssql-cdc/tests/standin/internal/sqlerr"
)

// Collation is a code page and a sort order. There is one per name, and its coercible twin, so pointers can be compared.
type Collation struct {
	Name string
	Wire [5]byte

	codePage                         encoding.Encoding
	ignoreCase, ignoreAccent, binary bool
	isUTF8                           bool // char and varchar hold UTF-8, not the code page
	// coercible is the twin that gives way to a column's collation. It is nil in the twin.
	coercible *Collation
}

type locale struct {
	id       uint32
	codePage encoding.Encoding
}

var (
	locales = map[string]locale{
		"sql_latin1_general_cp1": {0x409, charmap.Windows1252},
		"latin1_general":         {0x409, charmap.Windows1252},
		"polish":                 {0x415, charmap.Windows1250},
		"greek":                  {0x408, charmap.Windows1253},
		"cyrillic_general":       {0x419, charmap.Windows1251},
		"japanese":               {0x411, japanese.ShiftJIS},
	}
	sqlSortIDs    = map[string]byte{"cs_as": 51, "ci_as": 52, "ci_ai": 54}
	collationName = regexp.MustCompile(`^(.+?)(_100)?_(c[is]_a[is]|bin2?)(_sc)?(_utf8)?$`)

	collationsMu sync.Mutex
	collations   = map[string]*Collation{}
)

// DefaultCollation is that of the server, and of a database that names no other.
var DefaultCollation = CollationNamed("SQL_Latin1_General_CP1_CI_AS")

// CollationNamed finds a collation.
func CollationNamed(name string) *Collation {
	key := strings.ToLower(name)
	if key == "database_default" {
		key = "sql_latin1_general_cp1_ci_as"
	}
	collationsMu.Lock()
	defer collationsMu.Unlock()
	if collations[key] == nil {
		collations[key] = newCollation(name, collationName.FindStringSubmatch(key))
	}
	return collations[key]
}

func newCollation(name string, parts []string) *Collation {
	if parts == nil || locales[parts[1]].id == 0 {
		panic(sqlerr.Unmodelled("the collation %s", name))
	}
	locale, style := locales[parts[1]], parts[3]
	c := &Collation{
		Name: name, codePage: locale.codePage, binary: strings.HasPrefix(style, "bin"),
		ignoreCase: strings.HasPrefix(style, "ci"), ignoreAccent: strings.HasSuffix(style, "ai"), isUTF8: parts[5] != "",
	}
	info := locale.id | collationFlags[style]<<20
	if parts[2] != "" {
		info |= 2 << 28
	}
	if c.isUTF8 {
		info |= 0x40 << 20
	}
	binary.LittleEndian.PutUint32(c.Wire[:], info)
	if strings.HasPrefix(parts[1], "sql_") {
		c.Wire[4] = sqlSortIDs[style]
	}
	c.coercible = new(*c)
	return c
}

var collationFlags = map[string]uint32{"cs_as": 0x0C, "ci_as": 0x0D, "cs_ai": 0x0E, "ci_ai": 0x0F, "bin": 0x10, "bin2": 0x20}

// CollationFromWire finds a collation that was named earlier. Any other is read as the default.
func CollationFromWire(wire string) *Collation {
	collationsMu.Lock()
	defer collationsMu.Unlock()
	for _, c := range collations {
		if string(c.Wire[:]) == wire {
			return c
		}
	}
	return DefaultCollation
}

// Coercible gives what literals and variables have in a database of this collation.
func (c *Collation) Coercible() *Collation {
	if c == DefaultCollation {
		return c
	}
	return c.coercible
}

// givesWayTo tells whether the other operand's collation decides. The server's own gives way to all.
func (c *Collation) givesWayTo(other *Collation) bool {
	return c == DefaultCollation || c != nil && c.coercible == nil && other != DefaultCollation
}

// IgnoresCase tells whether a and A are equal.
func (c *Collation) IgnoresCase() bool { return c.ignoreCase }

func isASCII(s string) bool {
	for i := range len(s) {
		if s[i] >= utf8.RuneSelf {
			return false
		}
	}
	return true
}

func (c *Collation) decode(wire string) string {
	if c.isUTF8 || isASCII(wire) {
		return wire
	}
	// These decoders cannot fail: they give U+FFFD for what they do not know.
	text, _ := c.codePage.NewDecoder().String(wire)
	return text
}

func (c *Collation) encode(text string) string {
	if c.isUTF8 || isASCII(text) {
		return text
	}
	encoder := c.codePage.NewEncoder()
	var wire strings.Builder
	for _, r := range text {
		encoded, err := encoder.String(string(r))
		if err != nil {
			encoded = strings.Repeat("?", utf16.RuneLen(r))
		}
		wire.WriteString(encoded)
	}
	return wire.String()
}

// Compare orders by letter, then accent, then case, and ignores trailing spaces. That is near enough
// to the server's order to differ from byte order in the same ways.
func (c *Collation) Compare(a, b string) int {
	a, b = strings.TrimRight(a, " "), strings.TrimRight(b, " ")
	if c.binary {
		return strings.Compare(a, b)
	}
	var byAccent, byCase int
	for a != "" && b != "" {
		x, xSize := utf8.DecodeRuneInString(a)
		y, ySize := utf8.DecodeRuneInString(b)
		a, b = a[xSize:], b[ySize:]
		if x == y {
			continue
		}
		lowerX, lowerY := unicode.ToLower(x), unicode.ToLower(y)
		if order := cmp.Compare(letterWeight(lowerX), letterWeight(lowerY)); order != 0 {
			return order
		}
		if byAccent == 0 && !c.ignoreAccent {
			byAccent = cmp.Compare(lowerX, lowerY)
		}
		if byCase == 0 && !c.ignoreCase {
			byCase = cmp.Compare(x-lowerX, y-lowerY) * -1
		}
	}
	return cmp.Or(cmp.Compare(len(a), len(b)), byAccent, byCase)
}

// appendIdentity appends what Compare looks at in a text.
func (c *Collation) appendIdentity(dst []byte, text string) []byte {
	text = strings.TrimRight(text, " ")
	if c.binary {
		return append(dst, text...)
	}
	for _, r := range text {
		lower := unicode.ToLower(r)
		if !c.ignoreCase {
			dst = binary.AppendVarint(dst, int64(r-lower))
		}
		if c.ignoreAccent {
			lower = letterWeight(lower)
		}
		dst = binary.AppendUvarint(dst, uint64(lower))
	}
	return dst
}

// letterWeight drops accents and puts punctuation before digits and letters.
func letterWeight(r rune) rune {
	if r >= utf8.RuneSelf {
		if parts := norm.NFD.PropertiesString(string(r)).Decomposition(); parts != nil {
			r, _ = utf8.DecodeRune(parts)
		}
	}
	if unicode.IsLetter(r) || unicode.IsDigit(r) {
		return r + unicode.MaxRune
	}
	return r
}

// AppendUTF16 appends text as little-endian UTF-16.
func AppendUTF16(dst []byte, text string) []byte {
	for _, r := range text {
		if r > 0xFFFF {
			high, low := utf16.EncodeRune(r)
			dst = append(dst, byte(high), byte(high>>8))
			r = low
		}
		dst = append(dst, byte(r), byte(r>>8))
	}
	return dst
}

// DecodeUTF16 reads little-endian UTF-16.
func DecodeUTF16(wire string) string {
	unit := func(i int) rune { return rune(wire[i]) | rune(wire[i+1])<<8 }
	text := make([]byte, 0, len(wire)/2)
	for i := 0; i+1 < len(wire); i += 2 {
		r := unit(i)
		if utf16.IsSurrogate(r) && i+3 < len(wire) {
			if pair := utf16.DecodeRune(r, unit(i+2)); pair != utf8.RuneError {
				r, i = pair, i+2
			}
		}
		text = utf8.AppendRune(text, r)
	}
	return string(text)
}

// FromString makes an nvarchar.
func FromString(text string) Value {
	scratch := [128]byte{marker[0]}
	return Value(AppendUTF16(scratch[:1], text))
}

// FromString encodes text for a character type, whatever its length.
func (t Type) FromString(text string) Value {
	if t.Kind.IsUnicode() {
		return FromString(text)
	}
	return FromBytes(t.Collation.encode(text))
}

func (t Type) decode(v Value) string {
	if t.Kind.IsUnicode() {
		return DecodeUTF16(v.Bytes())
	}
	return t.Collation.decode(v.Bytes())
}
