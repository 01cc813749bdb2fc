package main

import (
	"runtime"
	"runtime/metrics"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestGarbageGrowsOnlyWithPointers(t *testing.T) {
	const mb = 1 << 20
	assert.Equal(t, slowestPace, gcPercent(0, 0))
	assert.Equal(t, 200, gcPercent(24*mb, 4*mb), "small rows")
	assert.Equal(t, 10, gcPercent(480*mb, 4*mb), "huge values")
	assert.Equal(t, 100, gcPercent(480*mb, 900*mb), "many tables, at Go's own pace")
	assert.Equal(t, 1, gcPercent(64<<30, 4*mb), "0 would collect without pause")
}

func TestPaceFollowsTheHeapUnlessGOGCIsSet(t *testing.T) {
	percent := func() uint64 {
		runtime.GC()
		sample := []metrics.Sample{{Name: "/gc/gogc:percent"}}
		metrics.Read(sample)
		return sample[0].Value.Uint64()
	}
	t.Setenv("GOGC", "100")
	before := percent()
	paceCollector()
	assert.Equal(t, before, percent())

	t.Setenv("GOGC", "")
	paceCollector()
	value := make([]byte, 10*usualGarbage)
	require.Eventually(t, func() bool { return percent() <= 10 }, time.Minute, time.Millisecond)
	runtime.KeepAlive(value)
	require.Eventually(t, func() bool { return percent() > 50 }, time.Minute, time.Millisecond)
}
