package delivery

import (
	"context"
	"errors"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/internal/sink/link"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/change"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/checkpoint"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/format"
)

// blockAfter lets time pass, and returns the last that the watch has observed.
func (r *rig) blockAfter(d time.Duration) *Block {
	time.Sleep(d)
	synctest.Wait()
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.blocks[len(r.blocks)-1]
}

// changesOfState counts how often a block has come or gone.
func (r *rig) changesOfState() int {
	r.mu.Lock()
	defer r.mu.Unlock()
	return len(slices.CompactFunc(slices.Clone(r.blocks), func(a, b *Block) bool { return (a == nil) == (b == nil) })) - 1
}

var mixed = []format.Message{insert(tableA, 1), insert(tableB, 2), insert(tableB, 3), insert(tableA, 4)}

func refusalOf(message format.Message) link.Refusal {
	return link.Refusal{Table: link.Table{Schema: "dbo", Name: message.Table.Info.Name}, Position: message.PositionText(), Reason: "it breaks a CHECK. Drop that", Lasting: true}
}

func TestWhatCountsAsABlock(t *testing.T) {
	lasting, passing := refusalOf(mixed[2]), link.Refusal{Reason: "it is restarting"}
	down := errors.New("down: hunter2")
	// retryInside is a broker, which never answers.
	retryInside := func(r *rig, refusal link.Refusal) {
		for range 20 {
			r.watch.Block("pg", refusal)
			time.Sleep(2 * time.Second)
		}
	}
	for name, test := range map[string]struct {
		// output takes an attempt, and is called for 40 seconds.
		output      func(r *rig, answer func(error))
		want        string
		wantLasting bool
	}{
		"our output refuses a row": {
			func(r *rig, answer func(error)) { r.watch.Block("pg", lasting); answer(down) },
			`^dbo\.b: delivery is blocked at position ` + lasting.Position + `\. pg does not take it: it breaks a CHECK\. Drop that\. `, true,
		},
		"behind a broker": {func(r *rig, _ func(error)) { retryInside(r, lasting) }, `^dbo\.b: .* pg does not take it`, true},
		"behind a split, whose other parts are written": {
			func(r *rig, answer func(error)) {
				r.watch.Unblock("pg")
				r.watch.Block("pg", lasting)
				r.watch.Unblock("pg")
				answer(failedAt{0, 2})
			},
			`^dbo\.b: .* pg does not take it`, true,
		},
		"beside an output that is down": {
			func(r *rig, answer func(error)) {
				r.watch.Block("http", passing)
				r.watch.Block("pg", lasting)
				answer(down)
			},
			`^dbo\.b: .* pg does not take it`, true,
		},
		"our output is down": {
			func(r *rig, _ func(error)) { retryInside(r, passing) },
			`^dbo\.a, dbo\.b: delivery is blocked in 4 messages from position \w+\. pg does not take it: it is restarting\. Nothing is skipped\.$`, false,
		},
		"another output rejects a row": {
			func(_ *rig, answer func(error)) { answer(failedAt{0}) },
			`^dbo\.a: delivery is blocked at position \w+\. The output rejects it`, false,
		},
		"another rejects while a fallback catches our refusal": {
			func(r *rig, answer func(error)) { r.watch.Block("pg", lasting); answer(failedAt{0, 3}) },
			`^dbo\.a: delivery is blocked in 2 messages .* The output rejects it`, false,
		},
		"no answer": {func(*rig, func(error)) {}, `^dbo\.a, dbo\.b: .* No acknowledgement comes\. .*batching policy`, false},
		"a fallback hangs": {
			func(r *rig, _ func(error)) { r.watch.Block("pg", lasting) },
			`No acknowledgement comes\. The last write to pg failed`, false,
		},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				r := newRig(t, 1, true)
				r.read(mixed...)
				for start := time.Now(); time.Since(start) < 40*time.Second; {
					if _, answer := r.tryNext(); answer != nil {
						test.output(r, answer)
					}
				}
				r.tryNext() // takes the last answer
				block := r.blockAfter(time.Second)
				require.NotNil(t, block)
				assert.Regexp(t, test.want, block.Reason)
				assert.NotContains(t, block.Reason, "hunter2")
				assert.Equal(t, test.wantLasting, block.Lasting)
				assert.Equal(t, 1, r.changesOfState(), "retries do not lift it")
				assert.Len(t, r.logged("error"), 1)
			})
		})
	}
}

func TestBlockIsRecalledUntilTheBatchIsAcknowledged(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, 1, false)
		r.read(mixed...)
		_, answer := r.next()
		r.watch.Block("pg", refusalOf(mixed[1]))
		r.watch.Block("pg", refusalOf(mixed[1]))
		assert.Nil(t, r.blockAfter(failingTime-time.Second))
		assert.False(t, r.blockAfter(2*time.Second).Lasting)
		assert.True(t, r.blockAfter(lastingTime).Lasting)
		r.blockAfter(2 * reminderInterval)
		assert.Len(t, r.logged("error dbo.b: "), 3)

		r.watch.Unblock("pg")
		assert.False(t, r.blockAfter(time.Second).Lasting, "another output may still have to answer")
		answer(nil)
		assert.Nil(t, r.blockAfter(time.Second))
		assert.Len(t, r.logged("info Delivery is no longer blocked"), 1)
	})
}

func TestRefusalThatAFallbackCatchesIsNoBlock(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, 1, false)
		for range 10 {
			r.read(mixed...)
			_, answer := r.next()
			r.watch.Block("pg", refusalOf(mixed[1]))
			time.Sleep(silentTime - time.Second)
			answer(nil)
		}
		r.watch.Block("pg", refusalOf(mixed[1])) // behind a buffer, no batch need be waiting
		assert.Nil(t, r.blockAfter(time.Hour))
		assert.Zero(t, r.changesOfState())
		assert.Len(t, r.logged("warn A batch has waited"), 10)
	})
}

func TestRefusalStaysWithItsBatchWhileOthersPass(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, 2, false)
		r.read(mixed[:2]...)
		r.read(mixed[2:]...)
		_, answerFirst := r.next()
		r.next()
		r.watch.Block("pg", refusalOf(mixed[3]))
		r.watch.Block("pg", refusalOf(mixed[3]))
		answerFirst(nil)
		block := r.blockAfter(2 * lastingTime)
		assert.Equal(t, []string{"dbo.a", mixed[3].PositionText()}, []string{block.Table, block.Position})
	})
}

func TestHowToSeeARow(t *testing.T) {
	odd := &format.Table{Info: change.Table{Schema: "dbo", Name: "o]'d"}, Instance: "o]d"}
	const seven, nine = "0x00000000000000000007", "0x00000000000000000009"
	for want, messages := range map[string][]format.Message{
		`changes --table '[dbo].[o]]'\''d]' --from ` + seven + " --to " + seven: {insert(odd, 7)},
		"changes --table '[dbo].[a]' --from " + seven + " --to " + nine:         {{Table: tableA, Op: change.Schema}, insert(tableA, 7), insert(tableA, 9)},
		"SELECT * FROM [dbo].[o]]'d];":                                          {{Table: odd, Op: change.Read}},
	} {
		assert.Contains(t, howToSee(messages), want)
	}
	assert.Empty(t, howToSee([]format.Message{{Table: tableA, Op: change.Gap}}))
	assert.Equal(t, "a, b, c and 2 more", list([]string{"a", "b", "c", "d", "e"}))
}

func TestPublisherWritesOnlyWhatStatusLacks(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, 1, false)
		var saved []checkpoint.Block
		var failure error
		publisher := &Publisher{Tenure: r.currentTenure, Log: r, Save: func(_ context.Context, block checkpoint.Block) error {
			saved = append(saved, block)
			return failure
		}}
		publish := func(block *Block) []checkpoint.Block {
			saved = nil
			publisher.Publish(t.Context(), block, false)
			publisher.Publish(t.Context(), block, false)
			return saved
		}
		block := &Block{Reason: "no"}
		assert.Empty(t, publish(nil))
		assert.Equal(t, []checkpoint.Block{{Tenure: 1, Reason: "no"}}, publish(block))
		time.Sleep(republish)
		assert.Len(t, publish(block), 1, "the cache may have lost it")

		r.locked(func() { r.tenure = 0 })
		assert.Empty(t, publish(nil))
		r.locked(func() { r.tenure = 2 })
		assert.Equal(t, []checkpoint.Block{{Tenure: 2, Reason: "no"}}, publish(block))

		failure = errors.New("down")
		assert.Equal(t, []checkpoint.Block{{}}, publish(nil))
		failure = nil
		time.Sleep(republish)
		assert.Equal(t, []checkpoint.Block{{}}, publish(nil), "a failed write is repeated")
		time.Sleep(republish)
		assert.Empty(t, publish(nil))
		assert.Len(t, r.logged("warn The status command"), 1)
	})
}
