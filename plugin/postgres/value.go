package postgres

import (
	"encoding/hex"
	"strconv"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/google/uuid"

	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/change"
)

// Postgres has no NUL in text, so ␀ stands for it. In a key, ␛ marks a ␀ or ␛ that was there already.
var (
	keyEscapes = strings.NewReplacer("␀", "␛␀", "␛", "␛␛")
	nulsInJSON = strings.NewReplacer(`\\`, `\\`, `\u0000`, "␀")
)

// storable returns the value without NULs, and whether that differs.
func storable(v change.Value, key bool) (_ change.Value, changed bool) {
	text := v.String()
	switch v.Form() {
	case change.String:
		if key && strings.ContainsAny(text, "␀␛") {
			text = keyEscapes.Replace(text)
		} else if strings.IndexByte(text, 0) < 0 {
			return v, false
		}
		return change.StringValue(strings.ReplaceAll(text, "\x00", "␀")), true
	case change.Document:
		if stored := jsonText(text); stored != text {
			document, _ := change.ParseValue(stored) // it is still JSON
			return document, true
		}
	}
	return v, false
}

// ownType is the type for a value of which nothing else is known.
func ownType(v change.Value) columnType {
	switch {
	case v.Form() == change.Bool:
		return columnType{family: booleans}
	case v.Form() == change.Document:
		return documentType
	case v.Form() == change.String:
		return textType
	case bigintType.holds(v, false):
		return bigintType
	}
	return numericType
}

// holds reports whether a column takes the value without loss. Outside a key, a seventh fractional digit may go.
func (t columnType) holds(v change.Value, key bool) bool {
	if !v.IsSet() {
		return true
	}
	switch t.family {
	case unknown:
		return false
	case booleans:
		return v.Form() == change.Bool
	case integers:
		// Each byte holds at least two digits.
		if text := v.String(); v.Form() == change.Number && len(text) <= 2*t.size && leadingDigits(text) == len(text) {
			return true
		}
		_, err := strconv.ParseInt(v.String(), 10, 8*t.size)
		_, _, plain := digits(v.String())
		return err == nil && plain || v.Form() == change.Bool
	case decimals:
		whole, fraction, plain := digits(v.String())
		if t.size == 0 {
			return plain || v.Form() == change.Number
		}
		return plain && whole <= t.size-t.scale && fraction <= t.scale
	case floats:
		return v.Form() == change.Number && (t.size == 8 || isReal(v.String()))
	case dates, timestamps, instants, times:
		before, fraction, zone := cutFraction(v.String())
		return t.readsAsTime(v.String(), before, zone) && (t.scale == maxFraction && !key || len(strings.TrimRight(fraction, "0")) <= t.scale)
	case texts:
		return t.size == 0 || len(v.String()) <= t.size || utf8.RuneCountInString(v.String()) <= t.size
	case binaries:
		_, ok := v.Bytes()
		return ok
	case uuids:
		return len(v.String()) == 36 && uuid.Validate(v.String()) == nil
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

// readsAsTime also takes what cutFraction finds around the text's fraction.
func (t columnType) readsAsTime(text, before, zone string) bool {
	// Each form is completed to RFC 3339, which Go parses much faster than other layouts.
	switch {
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

var bitTexts = map[string]string{"true": "1", "false": "0"}

// input returns the text that Postgres reads as the value, which is not null. `source` is the column's type there.
func (t columnType) input(v change.Value, source columnType) string {
	switch t.family {
	case integers:
		if v.Form() == change.Bool {
			return bitTexts[v.String()]
		}
	case timestamps, instants, times:
		// Postgres would round, and 23:59:59.9999999 would be in the next day.
		if before, fraction, after := cutFraction(v.String()); len(fraction) > maxFraction {
			return v.String()[:len(before)+1+maxFraction] + after
		}
	case binaries:
		if raw, ok := v.Bytes(); ok {
			return `\x` + hex.EncodeToString(raw)
		}
	case documents:
		// A text column that the user made jsonb holds JSON already.
		if v.Form() == change.String && source.family != texts {
			return string(v.AppendJSON(nil))
		}
	}
	return v.String()
}
