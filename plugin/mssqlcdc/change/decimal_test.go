package change

import (
	"math/big"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

var plainNumber = regexp.MustCompile(`^-?\d+(\.\d*)?$`)

func FuzzDecimalsAreExactOrRefused(f *testing.F) {
	for _, number := range []string{"-999.90", "1.005", "1e2", "-", ".5", "0.0x", "-18446744073709551616", strings.Repeat("9", 38), "-1" + strings.Repeat("0", 37)} {
		f.Add(number, uint8(4), uint8(2))
		f.Add(number, uint8(37), uint8(0))
	}
	f.Fuzz(func(t *testing.T, number string, p, s uint8) {
		precision := 1 + int(p%38)
		scale := int(s) % (precision + 1)
		high, low, fits := StringValue(number).Unscaled(precision, scale)
		if !plainNumber.MatchString(number) {
			require.False(t, fits)
			return
		}
		power := func(n int) *big.Int { return new(big.Int).Exp(big.NewInt(10), big.NewInt(int64(n)), nil) }
		want, _ := new(big.Rat).SetString(number)
		want.Mul(want, new(big.Rat).SetInt(power(scale)))
		require.Equal(t, want.IsInt() && want.Num().CmpAbs(power(precision)) < 0, fits)
		if got := new(big.Int).Lsh(big.NewInt(int64(high)), 64); fits {
			require.Equal(t, want.Num().String(), got.Add(got, new(big.Int).SetUint64(low)).String())
		}
	})
}
