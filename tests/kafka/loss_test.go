package kafka

import (
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/benthosmssqlcdc/benthos-mssql-cdc/tests/servers"
)

const wentBack = "has lost changes that it had acknowledged"

// cleanUp has the server remove all of the table t's changes but the last.
func (r rig) cleanUp() { r.CleanUp("dbo_t", r.MaxLSN()) }

// One restart serves all the pipelines, since a real broker takes long over it.
func TestBrokerThatLosesAcknowledgedRecords(t *testing.T) {
	t.Parallel()
	broker := servers.NewKafka(t)
	busy, atomic, stopped, expired := rigOn(t, broker.Address, "t"), rigOn(t, broker.Address, "t"), rigOn(t, broker.Address, "t"), rigOn(t, broker.Address, "t")
	atomic = atomic.with(nil, exactlyOnce)
	// A checkpoint in the same broker would go back with the records.
	stopped.stateDir, expired.stateDir = t.TempDir(), t.TempDir()
	all := []rig{busy, atomic, stopped, expired}
	deliver := func(first, last int) {
		for _, r := range all {
			r.InsertRange("t", first, last-first+1, 1)
		}
		busy.awaitIDs(last)
		atomic.awaitIDs(last)
		stopped.drain()
		expired.drain()
	}
	running, runningAtomic := busy.spawn(), atomic.spawn()
	deliver(1, 20)
	deliver(21, 40)
	// Going back further than it must would be a gap now.
	busy.cleanUp()
	restore := broker.Backup(t)
	deliver(41, 60)
	expired.cleanUp()
	restore()

	for _, r := range all {
		r.InsertRange("t", 61, 20, 1)
	}
	busy.awaitIDs(80)
	assert.Contains(t, printed(running), wentBack)
	assert.Equal(t, span(1, 39), busy.ids(busy.topic("t"))[:39], "what the broker still has is not sent again")
	atomic.awaitIDs(80)
	assert.Contains(t, printed(runningAtomic), wentBack)

	assert.Contains(t, stopped.drain(), wentBack)
	assert.Equal(t, span(1, 80), slices.Compact(stopped.ids(stopped.topic("t"))))

	for range 2 {
		code, log := expired.run()
		assert.Equal(t, 3, code)
		assert.Contains(t, log, "dbo_t: changes are lost. The destination cdc_kafka")
	}
	assert.Equal(t, span(1, 40), expired.ids(expired.topic("t")), "nothing is written behind the hole")
}

func TestDeletedTopicIsFilledAgainWhileTheServerHasItsChanges(t *testing.T) {
	r := newRig(t, "t", "u")
	r.InsertRange("u", 1, 5, 1)
	r.InsertRange("t", 1, 10, 1)
	p := r.spawn()
	r.awaitIDs(10)

	r.deleteTopic(r.topic("t"))
	r.InsertRange("t", 11, 1, 1)
	r.awaitIDs(11)
	assert.Contains(t, printed(p), wentBack)
	assert.Equal(t, "compact", r.setting(r.topic("t"), "cleanup.policy"))
	assert.Equal(t, span(1, 5), r.ids(r.topic("u")), "other tables stay where they are")
}

func TestTopicThatIsMadeAgainIsAGap(t *testing.T) {
	for name, output := range map[string]settings{"plain": nil, "exactly once": exactlyOnce} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t, "t").with(nil, output)
			r.InsertRange("t", 1, 10, 1)
			p := r.spawn()
			r.awaitIDs(10)
			r.cleanUp()

			r.deleteTopic(r.topic("t"))
			r.createTopic(r.topic("t"), nil)
			r.InsertRange("t", 11, 1, 1)
			assert.Equal(t, 3, p.Wait())
			assert.Contains(t, printed(p), "dbo_t: changes are lost. The destination cdc_kafka")

			code, report := r.command("status")
			require.Equal(t, 3, code, report)

			r.with(settings{"on_gap": "snapshot"}, nil).drain()
			assert.Equal(t, span(1, 11), slices.Compact(r.ids(r.topic("t"))))
			code, report = r.command("status")
			assert.Zero(t, code, report)
		})
	}
}
