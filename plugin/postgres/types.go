package postgres

import (
	"fmt"

	"github.com/jackc/pgx/v5/pgtype"

	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/change"
)

// family is a set of Postgres types that differ only in how much they hold.
type family uint8

const (
	// unknown is the family of a column that a mapping made, until it has a value.
	unknown family = iota
	// The numbers and then the dates are in the order in which one can take the other's values.
	booleans
	integers
	decimals
	floats
	dates
	timestamps
	instants
	times
	texts
	binaries
	uuids
	documents
	// foreign is any other type, in a column that the user made. Postgres parses the value's text.
	foreign
)

// maxFraction is how many digits of a second Postgres keeps.
const maxFraction = 6

// columnType is a Postgres type.
type columnType struct {
	family family
	// size is in bytes for integers and floats, digits for decimals and characters for texts. 0 is no limit.
	size int
	// scale counts the digits after the point.
	scale int
	// padded tells that texts compare without their trailing spaces.
	padded bool
}

var (
	textType     = columnType{family: texts}
	numericType  = columnType{family: decimals}
	bigintType   = columnType{family: integers, size: 8}
	documentType = columnType{family: documents}
)

var fixedTypes = map[change.Kind]columnType{
	change.KindBool:    {family: booleans},
	change.KindInt16:   {family: integers, size: 2},
	change.KindInt32:   {family: integers, size: 4},
	change.KindInt64:   bigintType,
	change.KindFloat32: {family: floats, size: 4},
	change.KindFloat64: {family: floats, size: 8},
	change.KindDate:    {family: dates},
	change.KindBinary:  {family: binaries},
	change.KindGUID:    {family: uuids},
	change.KindVariant: documentType,
}

var clockFamilies = map[change.Kind]family{change.KindTime: times, change.KindDateTime: timestamps, change.KindDateTimeOffset: instants}

// typeFor returns the type that holds a source column.
func typeFor(source change.Type, key bool) columnType {
	kind := source.Kind()
	if fixed, found := fixedTypes[kind]; found {
		return fixed
	}
	if clock, found := clockFamilies[kind]; found {
		// Losing the seventh digit or the offset could make one key of two.
		if key && (source.FractionDigits() > maxFraction || clock == instants) {
			return textType
		}
		return columnType{family: clock, scale: min(source.FractionDigits(), maxFraction)}
	}
	switch kind {
	case change.KindDecimal:
		precision, scale := source.Digits()
		return columnType{family: decimals, size: precision, scale: scale}
	case change.KindText:
		return columnType{family: texts, size: max(source.Length, 0), padded: source.IsPadded()}
	}
	return textType
}

// typeInCatalog reads pg_attribute's atttypid and atttypmod.
func typeInCatalog(oid uint32, modifier int) columnType {
	const header = 4 // is added to the modifiers of varchar and numeric
	fraction := modifier
	if modifier < 0 {
		fraction, modifier = maxFraction, header
	}
	switch oid {
	case pgtype.BoolOID:
		return columnType{family: booleans}
	case pgtype.Int2OID:
		return columnType{family: integers, size: 2}
	case pgtype.Int4OID:
		return columnType{family: integers, size: 4}
	case pgtype.Int8OID:
		return bigintType
	case pgtype.NumericOID:
		const scaleBits, scaleSign = 0x7ff, 0x400
		return columnType{family: decimals, size: (modifier - header) >> 16, scale: ((modifier-header)&scaleBits ^ scaleSign) - scaleSign}
	case pgtype.Float4OID:
		return columnType{family: floats, size: 4}
	case pgtype.Float8OID:
		return columnType{family: floats, size: 8}
	case pgtype.DateOID:
		return columnType{family: dates}
	case pgtype.TimestampOID:
		return columnType{family: timestamps, scale: fraction}
	case pgtype.TimestamptzOID:
		return columnType{family: instants, scale: fraction}
	case pgtype.TimeOID:
		return columnType{family: times, scale: fraction}
	case pgtype.TextOID, pgtype.VarcharOID, pgtype.BPCharOID:
		return columnType{family: texts, size: modifier - header, padded: oid == pgtype.BPCharOID}
	case pgtype.ByteaOID:
		return columnType{family: binaries}
	case pgtype.UUIDOID:
		return columnType{family: uuids}
	case pgtype.JSONBOID, pgtype.JSONOID:
		return documentType
	}
	return columnType{family: foreign}
}

// String returns the type as SQL writes it.
func (t columnType) String() string {
	switch t.family {
	case booleans:
		return "boolean"
	case integers:
		return map[int]string{2: "smallint", 4: "integer", 8: "bigint"}[t.size]
	case decimals:
		if t.size == 0 {
			return "numeric"
		}
		return fmt.Sprintf("numeric(%d,%d)", t.size, t.scale)
	case floats:
		return map[int]string{4: "real", 8: "double precision"}[t.size]
	case dates:
		return "date"
	case timestamps:
		return fmt.Sprintf("timestamp(%d)", t.scale)
	case instants:
		return fmt.Sprintf("timestamptz(%d)", t.scale)
	case times:
		return fmt.Sprintf("time(%d)", t.scale)
	case binaries:
		return "bytea"
	case uuids:
		return "uuid"
	case documents:
		return "jsonb"
	}
	switch {
	case t.padded && t.size > 0:
		return fmt.Sprintf("char(%d)", t.size)
	case t.padded:
		return "bpchar"
	case t.size > 0:
		return fmt.Sprintf("varchar(%d)", t.size)
	}
	return "text"
}

// widen returns the narrowest type that holds the values of both.
func (t columnType) widen(other columnType) columnType {
	if t.family == unknown && other.padded {
		// With a length Postgres would pad again, by characters where the source counts bytes or UTF-16 units.
		return columnType{family: texts, padded: true}
	}
	if t == other || other.family == unknown || t.family == documents || t.family == foreign {
		return t
	}
	low, high := t, other
	if low.family > high.family {
		low, high = high, low
	}
	padded := t.padded && other.padded
	switch {
	case low.family == unknown, low.family == booleans && high.family == integers:
		return high
	case low.family == integers && high.family == decimals:
		digits := map[int]int{2: 5, 4: 10, 8: 19}[low.size]
		return high.widen(columnType{family: decimals, size: digits})
	case low.family == decimals && high.family == decimals && low.size > 0 && high.size > 0:
		scale := max(low.scale, high.scale)
		return columnType{family: decimals, size: max(low.size-low.scale, high.size-high.scale) + scale, scale: scale}
	case (low.family == integers || low.family == decimals) && (high.family == decimals || high.family == floats):
		return numericType
	case low.family == texts && min(low.size, high.size) == 0:
		return columnType{family: texts, padded: padded}
	case low.family == high.family, low.family >= dates && high.family <= instants:
		return columnType{family: high.family, size: max(low.size, high.size), scale: max(low.scale, high.scale), padded: padded}
	}
	return textType
}

// covers reports whether the type holds every value of a source column's, with no need to look at them.
func (t columnType) covers(declared columnType) bool {
	return t.family == declared.family && t.family != unknown && t.widen(declared) == t
}

// inlineBytes is about what a value of full size takes of its row. Texts and the like count as none, since they can be short or moved out.
func (t columnType) inlineBytes() int {
	switch t.family {
	case booleans:
		return 1
	case integers, floats:
		return t.size
	case decimals:
		// There is a header, and two bytes for each four digits.
		return 3 + 2*((t.size+3)/4)
	case dates:
		return 4
	case timestamps, instants, times:
		return 8
	case uuids:
		return 16
	}
	return 0
}
