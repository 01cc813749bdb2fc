package change

import (
	"math/bits"
	"strings"
)

// Unscaled returns a decimal's digits as a 128-bit two's complement integer, if none is lost: 110 for 1.1 at scale 2.
func (v Value) Unscaled(precision, scale int) (high, low uint64, fits bool) {
	digits, negative := strings.CutPrefix(v.text, "-")
	whole, fraction, _ := strings.Cut(digits, ".")
	if whole == "" {
		return 0, 0, false
	}
	whole, fraction = strings.TrimLeft(whole, "0"), strings.TrimRight(fraction, "0")
	if len(whole) > precision-scale || len(fraction) > scale {
		return 0, 0, false
	}
	for i := range len(whole) + scale {
		digit := byte(0)
		if i < len(whole) {
			digit = whole[i] - '0'
		} else if i-len(whole) < len(fraction) {
			digit = fraction[i-len(whole)] - '0'
		}
		if digit > 9 {
			return 0, 0, false
		}
		carry, product := bits.Mul64(low, 10)
		sum, overflow := bits.Add64(product, uint64(digit), 0)
		high, low = high*10+carry+overflow, sum
	}
	if negative {
		var borrow uint64
		low, borrow = bits.Sub64(0, low, 0)
		high = -high - borrow
	}
	return high, low, true
}
