package postgres

import (
	"encoding/base64"
	"encoding/hex"
	"encoding/json"
	"strconv"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/google/uuid"
	"github.com/tidwall/gjson"
)

// value is a JSON value. The text of a string is without quotes and escapes.
type value struct {
	kind gjson.Type
	text string
}

// Postgres has no NUL in text, so ␀ stands for it. In a key, ␛ marks a ␀ or ␛ that was there already.
var (
	keyEscapes = strings.NewReplacer("␀", "␛␀", "␛", "␛␛")
	nulsInJSON = strings.NewReplacer(`\\`, `\\`, `\u0000`, "␀")
)

func valueOf(result gjson.Result) value {
	if result.Type == gjson.String {
		return value{gjson.String, result.Str}
	}
	return value{result.Type, result.Raw}
}

// storable returns the value without NULs.
func (v value) storable(key bool) value {
	if key && v.kind == gjson.String && strings.ContainsAny(v.text, "␀␛") {
		v.text = keyEscapes.Replace(v.text)
	}
	if v.kind == gjson.JSON {
		v.text = nulsInJSON.Replace(v.text)
	} else if v.kind == gjson.String && strings.IndexByte(v.text, 0) >= 0 {
		v.text = strings.ReplaceAll(v.text, "\x00", "␀")
	}
	return v
}

func (v value) isBool() bool { return v.kind == gjson.True || v.kind == gjson.False }

// ownType is the type for a value of which nothing else is known.
func (v value) ownType() columnType {
	switch {
	case v.isBool():
		return columnType{family: booleans}
	case v.kind == gjson.JSON:
		return documentType
	case v.kind == gjson.String:
		return textType
	case bigintType.holds(v, false):
		return bigintType
	}
	return numericType
}

// holds reports whether a column takes the value without loss. Outside a key, a seventh fractional digit may go.
func (t columnType) holds(v value, key bool) bool {
	if v.kind == gjson.Null {
		return true
	}
	switch t.family {
	case unknown:
		return false
	case booleans:
		return v.isBool()
	case integers:
		_, err := strconv.ParseInt(v.text, 10, 8*t.size)
		_, _, plain := digits(v.text)
		return err == nil && plain || v.isBool()
	case decimals:
		whole, fraction, plain := digits(v.text)
		if t.size == 0 {
			return plain || v.kind == gjson.Number
		}
		return plain && whole <= t.size-t.scale && fraction <= t.scale
	case floats:
		return v.kind == gjson.Number && (t.size == 8 || isReal(v.text))
	case dates, timestamps, instants, times:
		_, fraction, _ := cutFraction(v.text)
		return t.readsAsTime(v.text) && (len(strings.TrimRight(fraction, "0")) <= t.scale || t.scale == maxFraction && !key)
	case texts:
		return t.size == 0 || len(v.text) <= t.size || utf8.RuneCountInString(v.text) <= t.size
	case binaries:
		_, err := base64.StdEncoding.DecodeString(v.text)
		return err == nil && v.kind == gjson.String
	case uuids:
		return len(v.text) == 36 && uuid.Validate(v.text) == nil
	}
	return true
}

// digits counts the significant digits on each side of the point. A plain number has no exponent, plus or leading zero.
func digits(text string) (whole, fraction int, plain bool) {
	before, after, _ := strings.Cut(strings.TrimPrefix(text, "-"), ".")
	plain = before != "" && leadingDigits(before) == len(before) && leadingDigits(after) == len(after) && (before == "0" || before[0] != '0')
	return len(strings.TrimPrefix(before, "0")), len(strings.TrimRight(after, "0")), plain
}

func leadingDigits(text string) (n int) {
	for n < len(text) && '0' <= text[n] && text[n] <= '9' {
		n++
	}
	return n
}

// isReal reports whether a number reads back the same from four bytes.
func isReal(text string) bool {
	exact, _ := strconv.ParseFloat(text, 64)
	narrow, err := strconv.ParseFloat(text, 32)
	back, _ := strconv.ParseFloat(strconv.FormatFloat(narrow, 'g', -1, 32), 64)
	return err == nil && back == exact
}

// cutFraction splits a time around the digits after its point.
func cutFraction(text string) (before, fraction, after string) {
	before, rest, _ := strings.Cut(text, ".")
	n := leadingDigits(rest)
	return before, rest[:n], rest[n:]
}

func (t columnType) readsAsTime(text string) bool {
	// Each form is completed to RFC 3339, which Go parses much faster than other layouts.
	switch before, _, zone := cutFraction(text); {
	case t.family == times:
		text = "2000-01-01T" + text + "Z"
	case len(text) == len(time.DateOnly):
		text += "T00:00:00Z"
	case t.family == dates:
		return false
	case len(before) == len(time.DateTime) && zone == "":
		text = before + "Z"
	case t.family != instants:
		return false
	}
	parsed, err := time.Parse(time.RFC3339, text)
	return err == nil && parsed.Year() > 0
}

// input returns the text that Postgres reads as the value, which is not null. `source` is the column's type there.
func (t columnType) input(v value, source columnType) string {
	switch t.family {
	case integers:
		switch v.kind {
		case gjson.True:
			return "1"
		case gjson.False:
			return "0"
		}
	case timestamps, instants, times:
		// Postgres would round, and 23:59:59.9999999 would be in the next day.
		if before, fraction, after := cutFraction(v.text); len(fraction) > maxFraction {
			return v.text[:len(before)+1+maxFraction] + after
		}
	case binaries:
		if raw, err := base64.StdEncoding.DecodeString(v.text); err == nil {
			return `\x` + hex.EncodeToString(raw)
		}
	case documents:
		// A text column that the user made jsonb holds JSON already.
		if v.kind == gjson.String && source.family != texts {
			quoted, _ := json.Marshal(v.text) // a string cannot fail
			return string(quoted)
		}
	}
	return v.text
}
