package lsn

import (
	"bytes"
	"math/rand/v2"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestParseTakesEveryWrittenForm(t *testing.T) {
	for _, text := range []string{"0x0000002A000001F80004", "0000002a000001f80004", " 0000002a:000001f8:0004 "} {
		l, err := Parse(text)
		require.NoError(t, err)
		assert.Equal(t, "0x0000002A000001F80004", l.String())
	}
	for _, text := range []string{"", "0x2A", "0x0000002A000001F8000400", "0x0000002G000001F80004"} {
		_, err := Parse(text)
		assert.Error(t, err, text)
	}
}

func TestNextAndPrevCarry(t *testing.T) {
	low, high := LSN{7: 1, 8: 0xFF, 9: 0xFF}, LSN{7: 2}
	assert.Equal(t, high, low.Next())
	assert.Equal(t, low, high.Prev())
}

func TestPositionTextSortsLikePositions(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 1))
	pick := func() byte { return []byte{0, 9, 10, 0xFF}[random.IntN(4)] }
	position := func() Position {
		return Position{LSN: LSN{0: pick(), 9: pick()}, Command: uint32(pick()) << (8 * random.IntN(4)), Seq: LSN{5: pick()}, Step: pick()}
	}
	for range 5000 {
		a, b := position(), position()
		require.Equal(t, a.Compare(b), bytes.Compare(a.Append(nil, 3), b.Append(nil, 3)))
		require.Negative(t, bytes.Compare(a.Append(nil, 3), b.Append(nil, 4)), "the epoch comes first")
	}
}
