package schema

import (
	"encoding/base64"
	"encoding/hex"
	"encoding/json"
	"regexp"
	"strconv"
	"strings"
	"time"

	"github.com/shopspring/decimal"

	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/internal/javajson"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/change"
)

// constant matches a default that is no expression, as the catalog gives it: ((5)), ((1.5e+003)), (N'new') or (0x01).
var constant = regexp.MustCompile(`^\(+(?:(-?\d+(?:\.\d+)?(?:e[+-]?\d+)?)\.?|N?'((?:[^']|'')*)'|0x([[:xdigit:]]*))\)+$`)

// timeLayouts are those that mean the same under any language setting. Each also takes a fraction of a second.
var timeLayouts = []string{"20060102", time.DateOnly, time.DateTime, "2006-01-02T15:04:05", time.RFC3339, "2006-01-02 15:04:05Z07:00", "2006-01-02 15:04:05 Z07:00", time.TimeOnly, "15:04"}

// defaultOf returns a column's default in the Debezium format, or nil unless it is a constant that suits the type.
func defaultOf(definition string, column change.Type, t *dataType, encoding Encoding) json.RawMessage {
	found := constant.FindStringSubmatch(definition)
	if found == nil {
		return nil
	}
	number, text, hexDigits := found[1], strings.ReplaceAll(found[2], "''", "'"), found[3]
	isBinary := strings.HasPrefix(strings.TrimLeft(definition, "("), "0x")
	if isBinary != (column.Kind() == change.KindBinary) {
		return nil
	}
	switch column.Kind() {
	case change.KindBool:
		if truth, err := strconv.ParseBool(number); err == nil {
			return strconv.AppendBool(nil, truth)
		}
	case change.KindInt16, change.KindInt32, change.KindInt64:
		value, _ := change.ParseValue(number)
		if n, fits := t.integer(value); fits {
			return strconv.AppendInt(nil, n, 10)
		}
	case change.KindFloat32, change.KindFloat64:
		return floatDefault(number, t)
	case change.KindDecimal:
		return decimalDefault(number, column, t, encoding)
	case change.KindDate, change.KindTime, change.KindDateTime, change.KindDateTimeOffset:
		return timeDefault(text, column)
	case change.KindText:
		return appendText(nil, number+text)
	case change.KindGUID:
		if uuidType.accepts(change.StringValue(text)) {
			return appendText(nil, strings.ToLower(text))
		}
	case change.KindBinary:
		if raw, err := hex.DecodeString(hexDigits); err == nil {
			return bytesDefault(raw, encoding)
		}
	}
	return nil
}

func floatDefault(number string, t *dataType) json.RawMessage {
	bits := 64
	if t.kind == kindFloat32 {
		bits = 32
	}
	f, err := strconv.ParseFloat(number, bits)
	if err != nil {
		return nil
	}
	return javajson.AppendFloat(nil, f, bits)
}

func decimalDefault(number string, column change.Type, t *dataType, encoding Encoding) json.RawMessage {
	raw, fits := decimalType(column.Digits()).bytes(nil, change.StringValue(number))
	switch {
	case !fits:
		return nil
	case t.kind == kindString:
		return appendText(nil, decimal.RequireFromString(number).StringFixed(int32(column.FractionDigits())))
	}
	return bytesDefault(raw, encoding)
}

// bytesDefault is in base64 for Connect. Avro has a character for each byte.
func bytesDefault(raw []byte, encoding Encoding) json.RawMessage {
	if encoding == ConnectJSON {
		return appendText(nil, base64.StdEncoding.EncodeToString(raw))
	}
	characters := make([]rune, len(raw))
	for i, b := range raw {
		characters[i] = rune(b)
	}
	return appendText(nil, string(characters))
}

// envelopeLayouts are how the envelope writes each kind, which is what debeziumCount reads.
var envelopeLayouts = map[change.Kind]string{
	change.KindDate: time.DateOnly, change.KindTime: "15:04:05.9999999", change.KindDateTime: "2006-01-02T15:04:05.9999999",
}

func timeDefault(text string, column change.Type) json.RawMessage {
	kind := column.Kind()
	for _, layout := range timeLayouts {
		t, err := time.Parse(layout, text)
		switch {
		case err != nil:
			continue
		case t.Year() == 0 && kind != change.KindTime:
			return nil // a time of day alone
		case kind == change.KindDateTimeOffset:
			return appendText(nil, t.Format(time.RFC3339Nano))
		}
		counted := debeziumCount(kind, column.FractionDigits())
		n, ok := counted.integer(change.StringValue(t.Format(envelopeLayouts[kind])))
		if overflows := counted.name == nanoTimestamp && !time.Unix(0, n).Equal(t); !ok || overflows {
			return nil
		}
		return strconv.AppendInt(nil, n, 10)
	}
	return nil
}
