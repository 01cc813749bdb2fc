package sqltype

import (
	"fmt"
	"regexp"
	"strconv"
	"strings"
	"time"

	"github.com/benthosmssqlcdc/benthos-mssql-cdc/tests/standin/internal/sqlerr"
)

const (
	secondsPerDay  = 86400
	ticksPerSecond = 10_000_000
	day1900        = 693595 // days from 0001-01-01
	day1970        = 719162
)

var (
	timeSizes    = [8]int{3, 3, 3, 4, 4, 5, 5, 5}
	ticksPerUnit = [8]int64{1e7, 1e6, 1e5, 1e4, 1e3, 100, 10, 1}
)

// Time reads a temporal value. The types without a zone are labelled UTC.
func (t Type) Time(v Value) time.Time {
	wire := v.Bytes()
	days, ticks, zone := int64(day1900), int64(0), time.UTC
	switch t.Kind {
	case Date:
		days = int64(littleEndian(wire))
	case SmallDateTime:
		days += int64(littleEndian(wire[:2]))
		ticks = int64(littleEndian(wire[2:])) * 60 * ticksPerSecond
	case DateTime:
		days += int64(int32(littleEndian(wire[:4])))
		ticks = (int64(littleEndian(wire[4:]))*ticksPerSecond + 150) / 300
	default:
		size := timeSizes[t.Scale]
		ticks = int64(littleEndian(wire[:size])) * ticksPerUnit[t.Scale]
		if t.Kind != Time {
			days = int64(littleEndian(wire[size : size+3]))
		}
		if t.Kind == DateTimeOffset {
			zone = time.FixedZone("", 60*int(int16(littleEndian(wire[size+3:]))))
		}
	}
	return time.Unix((days-day1970)*secondsPerDay, ticks*100).In(zone)
}

// FromTime rounds to a temporal type. The types without a zone take the wall clock.
func (t Type) FromTime(at time.Time) Value {
	_, offset := at.Zone()
	seconds := at.Unix() + day1970*secondsPerDay
	if t.Kind != DateTimeOffset {
		seconds += int64(offset)
	}
	days := seconds / secondsPerDay
	ticks := seconds%secondsPerDay*ticksPerSecond + int64(at.Nanosecond()/100)

	var units, unitsPerDay int64
	firstDay, lastDay := int64(0), int64(3652058)
	switch t.Kind {
	case Date:
		unitsPerDay = 1
	case SmallDateTime:
		units, unitsPerDay = (ticks+30*ticksPerSecond)/(60*ticksPerSecond), 1440
		firstDay, lastDay = day1900, day1900+65535
	case DateTime:
		units, unitsPerDay = (ticks*300+ticksPerSecond/2)/ticksPerSecond, 300*secondsPerDay
		firstDay = day1900 - 53690
	default:
		unit := ticksPerUnit[t.Scale]
		units, unitsPerDay = (ticks+unit/2)/unit, secondsPerDay*ticksPerSecond/unit
	}
	if units == unitsPerDay {
		// The types of 2008 stop at their last instant, where datetime overflows.
		if t.Kind == Time || t.Kind.HasTimeScale() && days == lastDay {
			units--
		} else {
			days, units = days+1, 0
		}
	}
	if seconds < 0 || days < firstDay || days > lastDay {
		panic(sqlerr.Statement(242, "The conversion to a %s data type resulted in an out-of-range value.", t.Kind).Level(16, 3))
	}

	wire := make([]byte, 0, 24)
	switch t.Kind {
	case Date:
		wire = appendLittleEndian(wire, uint64(days), 3)
	case SmallDateTime, DateTime:
		wire = appendLittleEndian(wire, uint64(days-day1900), t.Size()/2)
		wire = appendLittleEndian(wire, uint64(units), t.Size()/2)
	default:
		wire = appendLittleEndian(wire, uint64(units), timeSizes[t.Scale])
		wire = appendLittleEndian(wire, uint64(days), 3)
		wire = appendLittleEndian(wire, uint64(offset/60), 2)[:t.Size()]
	}
	return FromBytes(wire)
}

var timeLiteral = regexp.MustCompile(
	`^(?:(\d{4})[-/]?(\d\d?)[-/]?(\d\d?))?[T ]?(?:(\d\d?):(\d\d)(?::(\d\d)(?:\.(\d{1,9}))?)?)? ?(?:Z|([+-])(\d\d):(\d\d))?$`)

func (t Type) parseTime(text string) Value {
	failure := sqlerr.Transaction(241, "Conversion failed when converting date and/or time from character string.")
	parts := timeLiteral.FindStringSubmatch(strings.TrimSpace(text))
	if parts == nil {
		panic(failure)
	}
	if (t.Kind == DateTime || t.Kind == SmallDateTime) && (len(parts[7]) > 3 || parts[8] != "") {
		panic(failure)
	}
	if parts[1] == "" {
		parts[1], parts[2], parts[3] = "1900", "1", "1"
	}
	parts[7] = (parts[7] + "000000000")[:9]
	var n [11]int
	for i := range n {
		n[i], _ = strconv.Atoi(parts[i]) // an absent part is 0
	}
	offset := n[9]*3600 + n[10]*60
	if parts[8] == "-" {
		offset = -offset
	}
	at := time.Date(n[1], time.Month(n[2]), n[3], n[4], n[5], n[6], n[7], time.FixedZone("", offset))
	if int(at.Month()) != n[2] || at.Hour() != n[4] || at.Minute() != n[5] || n[9]*60+n[10] > 14*60 {
		panic(failure)
	}
	return t.FromTime(at)
}

func (t Type) formatTime(v Value, style int) string {
	at := t.Time(v)
	legacy := t.Kind == DateTime || t.Kind == SmallDateTime
	date, separator, clock, zone := time.DateOnly, " ", time.TimeOnly, " -07:00"
	fraction := ""
	if legacy {
		at, fraction = at.Round(time.Millisecond), ".000"
	} else if t.Scale > 0 {
		fraction = "." + strings.Repeat("0", t.Scale)
	}
	switch style {
	case NoStyle:
		if legacy {
			return fmt.Sprintf("%s %7s", at.Format("Jan _2 2006"), at.Format("3:04PM"))
		}
	case 21, 121:
	case 20, 120:
		fraction = ""
	case 126, 127:
		separator, zone = "T", "-07:00"
		if style == 127 {
			at, zone = at.UTC(), "Z"
		}
		if at.Nanosecond() == 0 {
			fraction = ""
		}
	case 23:
		return at.Format(date)
	case 112:
		return at.Format("20060102")
	case 108:
		return at.Format(clock)
	default:
		panic(sqlerr.Unmodelled("CONVERT style %d", style))
	}
	switch t.Kind {
	case Date:
		return at.Format(date)
	case Time:
		return at.Format(clock + fraction)
	case DateTimeOffset:
		return at.Format(date + separator + clock + fraction + zone)
	}
	return at.Format(date + separator + clock + fraction)
}
