package postgres

import (
	"encoding/base64"
	"encoding/hex"
	"math"
	"strconv"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/google/uuid"

	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/change"
)

// The verify command compares values as Postgres writes them under beginReading, less what does not count for equality.

const (
	storedTimestamp = "2006-01-02 15:04:05.999999"
	storedInstant   = storedTimestamp + "-07"
)

// comparable takes a value as Postgres has written it.
func (t columnType) comparable(text string) string {
	switch {
	case t.family == decimals:
		return withoutTrailingZeros(text)
	case t.family == floats:
		number, _ := strconv.ParseFloat(text, 8*t.size) // Go reads all that Postgres writes
		return strconv.FormatFloat(number, 'g', -1, 8*t.size)
	case t.padded:
		return strings.TrimRight(text, " ")
	}
	return text
}

func withoutTrailingZeros(text string) string {
	if strings.IndexByte(text, '.') < 0 {
		return text
	}
	return strings.TrimSuffix(strings.TrimRight(text, "0"), ".")
}

// asStored returns the comparable form of an input that the type holds. It reports false if only Postgres can tell.
func (t columnType) asStored(input string) (string, bool) {
	switch t.family {
	case booleans:
		return input[:1], true
	case integers:
		return input, input != "-0"
	case decimals:
		_, _, plain := digits(input)
		stored := t.comparable(input)
		return stored, plain && stored != "-0"
	case floats, texts:
		return t.comparable(input), true
	case dates, binaries:
		return input, true
	case uuids:
		return strings.ToLower(input), true
	case times:
		return withoutTrailingZeros(input), true
	case timestamps:
		date, clock, found := strings.Cut(input, "T")
		return date + " " + withoutTrailingZeros(clock), found
	case instants:
		instant, err := time.Parse(time.RFC3339, input)
		instant = instant.UTC()
		return instant.Format(storedInstant), err == nil && 1 <= instant.Year() && instant.Year() <= 9999
	}
	return "", false
}

// These undo storable.
var (
	keyUnescapes   = strings.NewReplacer("␛␀", "␀", "␛␛", "␛", "␀", "\x00")
	valueUnescapes = strings.NewReplacer("␀", "\x00")
)

// SourceValue implements replica.Copy.
func (c *storedCopy) SourceValue(at int, text string) (string, bool) {
	column := c.columns[at]
	if column.Source == nil {
		return "", false
	}
	source := column.Source.Type
	switch source.Kind() {
	case change.KindBool:
		value, err := strconv.ParseBool(text)
		return strconv.FormatBool(value), err == nil
	case change.KindInt16, change.KindInt32, change.KindInt64:
		return text, typeFor(source, column.Key).holds(change.StringValue(text), column.Key)
	case change.KindFloat32, change.KindFloat64:
		number, err := strconv.ParseFloat(text, 64)
		return text, err == nil && !math.IsNaN(number) && !math.IsInf(number, 0)
	case change.KindVariant:
		return text, true
	}
	text, ok := sourceText(source, column.Key, text)
	return string(change.StringValue(text).AppendJSON(nil)), ok
}

// sourceText is SourceValue for the types that an envelope has as strings.
func sourceText(source change.Type, key bool, text string) (string, bool) {
	switch source.Kind() {
	case change.KindDecimal:
		_, scale := source.Digits()
		return withFraction(text, scale), typeFor(source, key).holds(change.StringValue(text), key)
	case change.KindDate, change.KindTime, change.KindDateTime, change.KindDateTimeOffset:
		return sourceTime(source, text)
	case change.KindBinary:
		digits, found := strings.CutPrefix(text, `\x`)
		raw, err := hex.DecodeString(digits)
		return base64.StdEncoding.EncodeToString(raw), found && err == nil
	case change.KindGUID:
		return text, len(text) == 36 && uuid.Validate(text) == nil
	}
	if key {
		text = keyUnescapes.Replace(text)
	} else {
		text = valueUnescapes.Replace(text)
	}
	if source.IsPadded() {
		text += strings.Repeat(" ", max(0, source.Length-utf8.RuneCountInString(text)))
	}
	return text, true
}

// sourceTime also takes a key that is stored as text, which is as the envelope had it.
func sourceTime(source change.Type, text string) (string, bool) {
	text = strings.Replace(text, " ", "T", 1)
	var offset string
	if source.Kind() == change.KindDateTimeOffset {
		if strings.HasSuffix(text, "+00") {
			text += ":00"
		}
		split := max(0, len(text)-len("+00:00"))
		text, offset = text[:split], text[split:]
	}
	text = withFraction(text, source.FractionDigits()) + offset
	_, ok := change.StringValue(text).Time(source.Kind())
	return text, ok
}

// withFraction adds zeros until a number or a time has that many digits behind its point.
func withFraction(text string, digits int) string {
	whole, fraction, _ := strings.Cut(text, ".")
	if len(fraction) >= digits {
		return text
	}
	return whole + "." + fraction + strings.Repeat("0", digits-len(fraction))
}
