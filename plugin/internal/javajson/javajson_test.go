package javajson

import (
	"encoding/json"
	"math"
	"strconv"
	"strings"
	"testing"
	"unicode/utf8"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestEscapesAtEveryPlaceInAWord(t *testing.T) {
	for text, want := range map[string]string{
		"\"\\": `\"\\`, "\b\t\n\f\r": `\b\t\n\f\r`, "\x00\x0b\x1f": `\u0000\u000B\u001F`, "🚲": `\uD83D\uDEB2`, "\U0010FFFF": `\uDBFF\uDFFF`,
		"/<&\x7f\u2028ñ語\uFFFD": "/<&\x7f\u2028ñ語\uFFFD",
	} {
		for n := range 18 {
			before, after := strings.Repeat("a", n), strings.Repeat("z", 17-n)
			assert.Equal(t, `"`+before+want+after+`"`, string(AppendString(nil, before+text+after)))
		}
	}
}

func TestFloats(t *testing.T) {
	for want, f := range map[string]float64{
		"0.0": 0, "-0.0": math.Copysign(0, -1), "3.0": 3, "-2.5": -2.5, "0.001": 0.001, "9.99E-4": 0.000999, "9999999.0": 9999999, "1.0E7": 1e7,
		"-1.25E10": -1.25e10, "1.0E100": 1e100, "2.0E23": 2e23, "4.9E-324": math.SmallestNonzeroFloat64, "1.7976931348623157E308": math.MaxFloat64,
	} {
		assert.Equal(t, want, string(AppendFloat(nil, f, 64)))
	}
	for want, f := range map[string]float32{"0.3": 0.3, "0.001": 0.001, "1.6777216E7": 1 << 24, "1.4E-45": math.SmallestNonzeroFloat32, "3.4028235E38": math.MaxFloat32} {
		assert.Equal(t, want, string(AppendFloat(nil, float64(f), 32)))
	}
}

func FuzzValuesReadBack(f *testing.F) {
	f.Add("a\x01\"🚲", 1e-9)
	f.Fuzz(func(t *testing.T, text string, number float64) {
		var read string
		require.NoError(t, json.Unmarshal(AppendString(nil, text), &read))
		if utf8.ValidString(text) {
			assert.Equal(t, text, read)
		}
		if !math.IsNaN(number) && !math.IsInf(number, 0) {
			parsed, err := strconv.ParseFloat(string(AppendFloat(nil, number, 64)), 64)
			require.NoError(t, err)
			assert.Equal(t, math.Float64bits(number), math.Float64bits(parsed))
		}
	})
}
