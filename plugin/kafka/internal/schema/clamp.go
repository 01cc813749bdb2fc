package schema

import (
	"errors"
	"math"
	"strconv"

	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/change"
)

// Debezium's type for a datetime2(7) counts nanoseconds in 64 bits, and so lacks the 9999-12-31 of every temporal table.
// Such a value becomes the type's highest or lowest count. That keeps its order among the others,
// and cannot pass for a stored time, whose count always ends in 00.

var errKeyBeyondNanoseconds = errors.New("the value is outside the years 1678 to 2261, and Debezium's type for a datetime2(7) holds no others, " +
	"so keys would merge; make this key column a string in a mapping, set the output's key, or use another format")

var (
	highestCount = change.Number.Value(strconv.FormatInt(math.MaxInt64, 10))
	lowestCount  = change.Number.Value(strconv.FormatInt(math.MinInt64, 10))
)

// Clamped is a time that was written as the highest or lowest of its type.
type Clamped struct {
	// Row is "before" or "after", and Column is the field's name in the schema.
	Row, Column string
	// Exact is the true count of nanoseconds.
	Exact string
}

// Clamped returns those of the last Write. They last until the next.
func (w *Writer) Clamped() []Clamped { return w.clamped }

// member writes a field of the struct `row`.
func (w *Writer) member(row, f *field, value change.Value) error {
	if f.typ.name != nanoTimestamp {
		return w.field(f, value)
	}
	limit, beyond := limitBefore(value)
	if !beyond {
		return w.field(f, value)
	}
	if w.shape.isKey {
		return errKeyBeyondNanoseconds
	}
	w.clamped = append(w.clamped, Clamped{Row: row.name, Column: f.name, Exact: value.String()})
	return w.field(f, limit)
}

// limitBefore returns the limit of 64 bits that a number lies beyond.
func limitBefore(value change.Value) (limit change.Value, beyond bool) {
	if _, fits := value.Int(64); fits || value.Form() != change.Number {
		return value, false
	}
	switch count, _ := value.Float(64); {
	case count >= math.MaxInt64:
		return highestCount, true
	case count <= math.MinInt64:
		return lowestCount, true
	}
	return value, false
}
