package format

import "time"

// time.AppendFormat parses its layout on every call, which is several times slower than these.

func appendDate(dst []byte, t time.Time) []byte {
	year, month, day := t.Date()
	dst = appendPair(appendPair(dst, year/100), year%100)
	return appendPair(append(appendPair(append(dst, '-'), int(month)), '-'), day)
}

func appendClock(dst []byte, t time.Time, scale int) []byte {
	hour, minute, second := t.Clock()
	dst = appendPair(append(appendPair(append(appendPair(dst, hour), ':'), minute), ':'), second)
	if scale == 0 {
		return dst
	}
	dst = appendTicks(append(dst, '.'), t.Nanosecond()/100)
	return dst[:len(dst)-7+scale]
}

// appendTicks appends the seven digits of a second's fraction.
func appendTicks(dst []byte, ticks int) []byte {
	dst = append(dst, byte('0'+ticks/1e6))
	return appendPair(appendPair(appendPair(dst, ticks/1e4%100), ticks/100%100), ticks%100)
}

func appendDateTime(dst []byte, t time.Time, scale int) []byte {
	return appendClock(append(appendDate(dst, t), 'T'), t, scale)
}

func appendOffset(dst []byte, t time.Time) []byte {
	_, seconds := t.Zone()
	sign := byte('+')
	if seconds < 0 {
		sign, seconds = '-', -seconds
	}
	return appendPair(append(appendPair(append(dst, sign), seconds/3600), ':'), seconds/60%60)
}

func appendPair(dst []byte, n int) []byte { return append(dst, byte('0'+n/10), byte('0'+n%10)) }
