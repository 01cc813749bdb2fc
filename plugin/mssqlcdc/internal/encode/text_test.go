package encode

import (
	"encoding/json"
	"math"
	"math/rand/v2"
	"strconv"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

func TestStringsReadBack(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	alphabet := []rune("aaaaaaaaaaaa !#[]\"\\\x00\x1f\n\r\t\x7fè\u2028😀")
	for range 5000 {
		runes := make([]rune, random.IntN(40))
		for i := range runes {
			runes[i] = alphabet[random.IntN(len(alphabet))]
		}
		var back string
		require.NoError(t, json.Unmarshal(appendString(nil, string(runes)), &back))
		require.Equal(t, string(runes), back)
	}
}

func TestFloatsReadBack(t *testing.T) {
	random := rand.New(rand.NewPCG(3, 4))
	for range 5000 {
		for bits, f := range map[int]float64{64: math.Float64frombits(random.Uint64()), 32: float64(math.Float32frombits(random.Uint32()))} {
			if math.IsNaN(f) || math.IsInf(f, 0) { // SQL Server has neither
				continue
			}
			text := appendFloat(nil, f, bits)
			require.True(t, json.Valid(text))
			back, err := strconv.ParseFloat(string(text), bits)
			require.NoError(t, err)
			require.Equal(t, math.Float64bits(f), math.Float64bits(back))
		}
	}
}

func TestTimesMatchTheStandardLibrary(t *testing.T) {
	random := rand.New(rand.NewPCG(5, 6))
	for range 5000 {
		zone := time.FixedZone("", (random.IntN(28*60)-14*60)*60)
		at := time.Date(1+random.IntN(9998), 1, 1+random.IntN(365), 0, 0, random.IntN(86400), random.IntN(1e7)*100, zone)
		scale := 1 + random.IntN(7)
		require.Equal(t, at.Format("2006-01-02T15:04:05."+"0000000"[:scale]+"-07:00"), string(appendOffset(appendDateTime(nil, at, scale), at)))
	}
}
