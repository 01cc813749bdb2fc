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
}

var (
	textType     = columnType{family: texts}
	numericType  = columnType{family: decimals}
	bigintType   = columnType{family: integers, size: 8}
	documentType = columnType{family: documents}
)

var fixedTypes = map[string]columnType{
	"bit":              {family: booleans},
	"tinyint":          {family: integers, size: 2},
	"smallint":         {family: integers, size: 2},
	"int":              {family: integers, size: 4},
	"bigint":           bigintType,
	"smallmoney":       {family: decimals, size: 10, scale: 4},
	"money":            {family: decimals, size: 19, scale: 4},
	"real":             {family: floats, size: 4},
	"float":            {family: floats, size: 8},
	"date":             {family: dates},
	"smalldatetime":    {family: timestamps},
	"datetime":         {family: timestamps, scale: 3},
	"binary":           {family: binaries},
	"varbinary":        {family: binaries},
	"image":            {family: binaries},
	"uniqueidentifier": {family: uuids},
	"sql_variant":      documentType,
}

var clockFamilies = map[string]family{"time": times, "datetime2": timestamps, "datetimeoffset": instants}

// typeFor returns the type that holds a source column.
func typeFor(source change.Type, key bool) columnType {
	if fixed, found := fixedTypes[source.Base]; found {
		return fixed
	}
	if clock, found := clockFamilies[source.Base]; found {
		// Losing the seventh digit or the offset could make one key of two.
		if key && (source.Scale > maxFraction || clock == instants) {
			return textType
		}
		return columnType{family: clock, scale: min(source.Scale, maxFraction)}
	}
	if source.Base == "decimal" {
		return columnType{family: decimals, size: source.Precision, scale: source.Scale}
	}
	// char is varchar too: Postgres would pad it by other rules, and strip the padding in casts.
	return columnType{family: texts, size: max(source.Length, 0)}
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
		return columnType{family: texts, size: modifier - header}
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
	if t.size > 0 {
		return fmt.Sprintf("varchar(%d)", t.size)
	}
	return "text"
}

// widen returns the narrowest type that holds the values of both.
func (t columnType) widen(other columnType) columnType {
	if t == other || other.family == unknown || t.family == documents || t.family == foreign {
		return t
	}
	low, high := t, other
	if low.family > high.family {
		low, high = high, low
	}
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
		return textType
	case low.family == high.family, low.family >= dates && high.family <= instants:
		return columnType{family: high.family, size: max(low.size, high.size), scale: max(low.scale, high.scale)}
	}
	return textType
}
