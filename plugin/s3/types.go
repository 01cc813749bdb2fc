package s3

import (
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/internal/columnar"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/change"
)

func holds(t columnar.Type, v change.Value) bool {
	_, fits := t.Convert(v)
	return fits
}

// typeOf returns the Parquet type of a SQL type. A key with a seventh digit of seconds stays
// text, since two rows would merge if we or a reader cut that.
func typeOf(t change.Type, inKey bool) columnar.Type {
	kind := t.Kind()
	hasSeventhDigit := kind != change.KindDecimal && t.FractionDigits() > 6
	if inKey && hasSeventhDigit {
		return columnar.Text
	}
	switch kind {
	case change.KindBool:
		return columnar.Boolean
	case change.KindInt16:
		return columnar.Integer(16, "short")
	case change.KindInt32:
		return columnar.Integer(32, "integer")
	case change.KindInt64:
		return columnar.Bigint
	case change.KindFloat32:
		return columnar.Float
	case change.KindFloat64:
		return columnar.Double
	case change.KindDecimal:
		return columnar.Decimal(t.Digits())
	case change.KindBinary:
		return columnar.Blob
	case change.KindGUID:
		return columnar.GUID
	case change.KindDate:
		return columnar.Date
	case change.KindTime:
		if hasSeventhDigit {
			return columnar.TimeNanos
		}
		return columnar.TimeMicros
	case change.KindDateTimeOffset:
		return columnar.Instant
	case change.KindDateTime:
		return columnar.Timestamp
	}
	return columnar.Text
}
