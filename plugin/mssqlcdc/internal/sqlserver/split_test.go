package sqlserver

import (
	"encoding/binary"
	"math/rand/v2"
	"slices"
	"testing"
	"unicode/utf16"

	"github.com/stretchr/testify/require"
)

func TestDecodeUTF16AgreesWithTheStandardLibrary(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	alphabet := []uint16{'a', 'b', 'c', 'd', 'e', 'f', 0, 0x7f, 0x80, 'ü', 0x100, '日', 0xd83d, 0xde00, 0xfffd}
	for range 20_000 {
		units := make([]uint16, random.IntN(40))
		var raw []byte
		letters := 1 + random.IntN(len(alphabet))
		for i := range units {
			units[i] = alphabet[random.IntN(1+random.IntN(letters))]
			raw = binary.LittleEndian.AppendUint16(raw, units[i])
		}
		want := string(utf16.Decode(units))
		require.Equal(t, want, decodeUTF16(slices.Clone(raw)))
		require.Equal(t, want+"\uFFFD", decodeUTF16(append(raw, '0')))
	}
}
