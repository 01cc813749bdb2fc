package sqltype

import (
	"bytes"
	"encoding/binary"
	"encoding/json"
	"math"
	"strconv"
	"strings"

	"github.com/benthosmssqlcdc/benthos-mssql-cdc/tests/standin/internal/sqlerr"
)

const (
	mostDimensions = 1998
	vectorHeader   = 8
)

// jsonConversion converts to or from json or vector. Only text and those two are on the other side.
func jsonConversion(from, to Type) Conversion {
	isText := func(k Kind) bool { return k.IsJSON() || k.IsString() && !k.IsLegacyLOB() }
	switch {
	case !isText(from.Kind) || !isText(to.Kind):
		panic(sqlerr.Batch(529, "Explicit conversion from data type %s to %s is not allowed.", from.Kind, to.Kind))
	case to.Kind == JSON:
		return func(v Value) Value { return parseJSON(from.Format(v, NoStyle)) }
	case to.Kind == Vector:
		return func(v Value) Value { return parseVector(from.Format(v, NoStyle), to.Length) }
	}
	return func(v Value) Value { return to.FromString(from.Format(v, NoStyle)) }
}

func malformedJSON() *sqlerr.Error {
	return sqlerr.Batch(13609, "JSON text is not properly formatted.")
}

// parseJSON takes an object or an array, and drops its white space.
func parseJSON(text string) Value {
	var compact bytes.Buffer
	if err := json.Compact(&compact, []byte(text)); err != nil {
		panic(malformedJSON())
	}
	if first := compact.Bytes()[0]; first != '{' && first != '[' {
		panic(malformedJSON())
	}
	return FromBytes(compact.Bytes())
}

func parseVector(text string, dimensions int) Value {
	var elements []float32
	if err := json.Unmarshal([]byte(text), &elements); err != nil {
		panic(malformedJSON())
	}
	if len(elements) != dimensions {
		panic(sqlerr.Batch(42204, "The vector dimensions %d and %d do not match.", dimensions, len(elements)))
	}
	stored := make([]byte, vectorHeader)
	for _, element := range elements {
		stored = binary.LittleEndian.AppendUint32(stored, math.Float32bits(element))
	}
	return FromBytes(stored)
}

// formatVector writes 1 as 1.0000000e+000, as the server does.
func formatVector(v Value) string {
	var elements []string
	for rest := v.Bytes()[vectorHeader:]; rest != ""; rest = rest[4:] {
		text := strconv.FormatFloat(Of(Real).Float(FromBytes(rest[:4])), 'e', 7, 32)
		elements = append(elements, shortExponent.ReplaceAllString(text, "${1}0$2"))
	}
	return "[" + strings.Join(elements, ",") + "]"
}
