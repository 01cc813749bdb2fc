package engine

import (
	"time"

	"github.com/sqlc-dev/teesql/ast"

	"github.com/benthosmssqlcdc/benthos-mssql-cdc/tests/standin/internal/sqlerr"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/tests/standin/internal/sqltype"
)

var timeFunctions = map[string]builtin{
	"getdate":           clockFunction(sqltype.DateTime, false),
	"getutcdate":        clockFunction(sqltype.DateTime, true),
	"sysdatetime":       clockFunction(sqltype.DateTime2, false),
	"sysutcdatetime":    clockFunction(sqltype.DateTime2, true),
	"sysdatetimeoffset": clockFunction(sqltype.DateTimeOffset, false),
	"todatetimeoffset":  {2, 2, toDateTimeOffset},
	"current_timezone_id": {0, 0, func(s *Session, _ []expr) expr {
		name := windowsZones[s.engine.config.TimeZone.String()]
		if name == "" || s.engine.config.NoTimeZoneID {
			panic(unknownFunction("CURRENT_TIMEZONE_ID"))
		}
		return constant(sqltype.Sized(sqltype.NVarChar, 256), sqltype.FromString(name))
	}},
}

var windowsZones = map[string]string{
	"UTC":                 "UTC",
	"Etc/UTC":             "UTC",
	"Europe/London":       "GMT Standard Time",
	"Europe/Amsterdam":    "W. Europe Standard Time",
	"Europe/Berlin":       "W. Europe Standard Time",
	"Europe/Rome":         "W. Europe Standard Time",
	"Europe/Madrid":       "Romance Standard Time",
	"Europe/Paris":        "Romance Standard Time",
	"Europe/Athens":       "GTB Standard Time",
	"Europe/Helsinki":     "FLE Standard Time",
	"Europe/Istanbul":     "Turkey Standard Time",
	"Europe/Moscow":       "Russian Standard Time",
	"America/New_York":    "Eastern Standard Time",
	"America/Chicago":     "Central Standard Time",
	"America/Denver":      "Mountain Standard Time",
	"America/Los_Angeles": "Pacific Standard Time",
	"America/Sao_Paulo":   "E. South America Standard Time",
	"Asia/Kolkata":        "India Standard Time",
	"Asia/Shanghai":       "China Standard Time",
	"Asia/Tokyo":          "Tokyo Standard Time",
	"Australia/Sydney":    "AUS Eastern Standard Time",
	"Pacific/Auckland":    "New Zealand Standard Time",
}

func clockFunction(kind sqltype.Kind, utc bool) builtin {
	typ := sqltype.Of(kind)
	return niladic(typ, func(s *Session) sqltype.Value {
		if utc {
			return typ.FromTime(s.engine.now().UTC())
		}
		return typ.FromTime(s.engine.now())
	})
}

// datePart is a whole number of months, or else of microseconds.
type datePart struct{ months, microseconds int64 }

func datePartName(node ast.ScalarExpression) string {
	if literal, ok := node.(*ast.IdentifierLiteral); ok {
		return literal.Value
	}
	return lastNamePart(node)
}

func datePartNamed(node ast.ScalarExpression) datePart {
	name := datePartName(node)
	switch fold(name) {
	case "year", "yy", "yyyy":
		return datePart{months: 12}
	case "month", "mm", "m":
		return datePart{months: 1}
	case "day", "dd", "d":
		return datePart{microseconds: 86400e6}
	case "hour", "hh":
		return datePart{microseconds: 3600e6}
	case "minute", "mi", "n":
		return datePart{microseconds: 60e6}
	case "second", "ss", "s":
		return datePart{microseconds: 1e6}
	case "millisecond", "ms":
		return datePart{microseconds: 1e3}
	case "microsecond", "mcs":
		return datePart{microseconds: 1}
	}
	panic(sqlerr.Unmodelled("the date part %s", name))
}

func (p datePart) add(at time.Time, n int64) time.Time {
	if p.months == 0 {
		total := n * p.microseconds
		return time.Unix(at.Unix()+total/1e6, int64(at.Nanosecond())+total%1e6*1e3).In(at.Location())
	}
	moved := at.AddDate(0, int(n*p.months), 0)
	if moved.Day() != at.Day() { // the month is too short: take its last day
		return moved.AddDate(0, 0, -moved.Day())
	}
	return moved
}

// count gives the number of whole parts since the year 1.
func (p datePart) count(at time.Time) int64 {
	if at = at.UTC(); p.months != 0 {
		return int64(12*at.Year()+int(at.Month())-1) / p.months
	}
	return (at.UnixMicro() - time.Time{}.UnixMicro()) / p.microseconds
}

func asTemporal(e expr) expr {
	if e.typ.Kind.IsTemporal() {
		return e
	}
	return e.to(datetimeType)
}

// dateArithmetic compiles DATEADD or DATEDIFF.
func dateArithmetic(name string, partNode ast.ScalarExpression, first, second expr) expr {
	part, second := datePartNamed(partNode), asTemporal(second)
	if name == "dateadd" {
		return combine(second.typ, first.to(intType), second, func(n, at sqltype.Value) sqltype.Value {
			return second.typ.FromTime(part.add(second.typ.Time(at), n.Int()))
		})
	}
	first = asTemporal(first)
	return combine(intType, first, second, func(start, end sqltype.Value) sqltype.Value {
		return sqltype.FromInt(sqltype.Int, part.count(second.typ.Time(end))-part.count(first.typ.Time(start)))
	})
}

// zoneOffset compiles DATEPART for the one part that is modelled: the offset from UTC, in minutes.
func zoneOffset(partNode ast.ScalarExpression, at expr) expr {
	if name := fold(datePartName(partNode)); name != "tzoffset" && name != "tz" {
		panic(sqlerr.Unmodelled("DATEPART of %s", name))
	}
	if at.typ.Kind != sqltype.DateTimeOffset {
		panic(sqlerr.Unmodelled("the offset of a %s", at.typ.Kind))
	}
	return at.then(intType, func(v sqltype.Value) sqltype.Value {
		_, seconds := at.typ.Time(v).Zone()
		return intValue(seconds / 60)
	})
}

// toDateTimeOffset keeps the reading of the clock, and gives it an offset in minutes.
func toDateTimeOffset(_ *Session, args []expr) expr {
	if args[1].typ.Kind.IsString() {
		panic(sqlerr.Unmodelled("an offset given as text"))
	}
	clock, result := sqltype.Of(sqltype.DateTime2), sqltype.Of(sqltype.DateTimeOffset)
	if args[0].typ.Kind.IsTemporal() {
		_, clock.Scale = args[0].typ.Digits()
		result.Scale = clock.Scale
	}
	return combine(result, args[0].to(clock), args[1].to(intType), func(reading, minutes sqltype.Value) sqltype.Value {
		const mostMinutes = 14 * 60
		if minutes.Int() < -mostMinutes || minutes.Int() > mostMinutes {
			panic(sqlerr.Batch(9812, "The timezone provided to builtin function todatetimeoffset is invalid."))
		}
		offset := time.Duration(minutes.Int()) * time.Minute
		return result.FromTime(clock.Time(reading).Add(-offset).In(time.FixedZone("", int(offset.Seconds()))))
	})
}
