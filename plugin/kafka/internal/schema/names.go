package schema

import (
	"crypto/sha256"
	"fmt"
	"strings"
	"unicode/utf16"
	"unicode/utf8"
)

// avroName returns a name of ASCII letters, digits and underscores that starts with no digit.
//
// Debezium puts an underscore for every other character. Our formats give the number of one outside ASCII,
// as in Citt_u00e0, or a table with Russian or Chinese names would have nothing but underscores.
func avroName(name string, debezium bool) string {
	var plain []byte
	if name == "" || isDigit(rune(name[0])) {
		plain = append(plain, '_')
	}
	for _, unit := range utf16.Encode([]rune(name)) {
		switch r := rune(unit); {
		case isDigit(r), isLetter(r):
			plain = append(plain, byte(r))
		case debezium, r < utf8.RuneSelf:
			plain = append(plain, '_')
		default:
			plain = fmt.Appendf(plain, "_u%04x", unit)
		}
	}
	return string(plain)
}

func isDigit(r rune) bool { return '0' <= r && r <= '9' }

func isLetter(r rune) bool { return 'a' <= r && r <= 'z' || 'A' <= r && r <= 'Z' }

// avroFullName applies avroName between the dots.
func avroFullName(name string, debezium bool) string {
	parts := strings.Split(name, ".")
	for i, part := range parts {
		parts[i] = avroName(part, debezium)
	}
	return strings.Join(parts, ".")
}

// unusedName adds a hash of the column's true name if an earlier field has taken its name, as "a b" takes that of a_b.
func unusedName(name, source string, taken map[string]bool) string {
	for taken[name] {
		sum := sha256.Sum256([]byte(source))
		name = fmt.Sprintf("%s_%x", name, sum[:4])
	}
	return name
}

// debeziumNamespace is the name that Debezium gives a table's topic, which starts the names of its schemas.
func debeziumNamespace(names ...string) string {
	var plain []byte
	for _, unit := range utf16.Encode([]rune(strings.Join(names, "."))) {
		if r := rune(unit); isDigit(r) || isLetter(r) || r == '.' || r == '-' {
			plain = append(plain, byte(r))
		} else {
			plain = append(plain, '_')
		}
	}
	return string(plain)
}
