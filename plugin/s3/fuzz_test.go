package s3

import (
	"math/big"
	"net/url"
	"regexp"
	"strings"
	"testing"
	"unicode/utf8"

	"github.com/stretchr/testify/require"

	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/change"
)

var plainFolder = regexp.MustCompile(`^[\pL\p{Nd}%_-]+$`)

func FuzzEachNameIsOneFolder(f *testing.F) {
	f.Add("shop", "dbo", "Order Details", "01")
	f.Add("..", ".", "a/../../b", "/../x")
	f.Add(`%2F\`, "cdc_date=1", "è*?[${x}]\n", "+")
	f.Fuzz(func(t *testing.T, database, schema, name, position string) {
		names := []string{database, schema, name}
		for _, each := range names {
			if each == "" || !utf8.ValidString(each) {
				return // no name on a server
			}
		}
		o := object{partition: partition{table: &change.Table{Database: database, Schema: schema, Name: name}, date: "2027-01-02"}, firstPosition: position}
		folders := strings.Split(o.key("lake", ".jsonl", nil), "/")
		require.Len(t, folders, 6)
		require.Equal(t, []string{"lake", "cdc_date=2027-01-02"}, []string{folders[0], folders[4]})
		for i, want := range names {
			require.Regexp(t, plainFolder, folders[1+i])
			back, err := url.PathUnescape(folders[1+i])
			require.NoError(t, err)
			require.Equal(t, want, back)
		}
	})
}

var plainNumber = regexp.MustCompile(`^-?\d+(\.\d*)?$`)

func FuzzDecimalsAreExactOrRefused(f *testing.F) {
	for _, number := range []string{"-999.90", "1.005", "1e2", "-", ".5", "0.0x", "-18446744073709551616", strings.Repeat("9", 38), "-1" + strings.Repeat("0", 37)} {
		f.Add(number, uint8(4), uint8(2))
		f.Add(number, uint8(37), uint8(0))
	}
	f.Fuzz(func(t *testing.T, number string, p, s uint8) {
		precision := 1 + int(p%38)
		scale := int(s) % (precision + 1)
		high, low, fits := unscaled(number, precision, scale)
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
