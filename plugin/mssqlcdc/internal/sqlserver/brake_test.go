package sqlserver

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestOnlyAHugeRowShutsTheSocket(t *testing.T) {
	var b brake
	fetch := func(bytes int) {
		_, err := b.pass(func() (int, error) { return bytes, nil })
		require.NoError(t, err)
		b.afterRow()
	}
	for range 3 {
		fetch(HugeRowBytes / 2)
		require.False(t, b.applied, "smaller rows do not add up")
	}
	fetch(HugeRowBytes)
	require.True(t, b.applied)
	assert.False(t, b.shut.TryLock())
	b.release()
	fetch(1)
	assert.False(t, b.applied)
}
