package e2e

import (
	"context"
	"errors"
	"sync"
	"testing"

	"github.com/redpanda-data/benthos/v4/public/service"
	"github.com/stretchr/testify/assert"

	"github.com/benthosmssqlcdc/benthos-mssql-cdc/tests/harness"
)

// withoutRepeats follows the rule in docs/messages.md, and leaves out notices.
func withoutRepeats(messages []message) (kept []message) {
	last, seen := map[string]string{}, map[string]bool{}
	for _, m := range messages {
		key, place := m.Table+string(m.Key), m.Table+m.Position
		switch {
		case m.Before == nil && m.After == nil:
		case m.Key != nil && m.Position > last[key]:
			last[key], kept = m.Position, append(kept, m)
		case m.Key == nil && !seen[place]:
			seen[place], kept = true, append(kept, m)
		}
	}
	return kept
}

// doubleReceiver takes each batch twice, as a consumer does whose first answer is lost.
type doubleReceiver struct {
	// mu guards the rest.
	mu       sync.Mutex
	received []message
	batches  int
}

func (r *doubleReceiver) write(_ context.Context, batch []message, _ service.MessageBatch) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.received = append(r.received, batch...)
	r.batches++
	if r.batches%2 == 1 {
		return errors.New("the answer was lost")
	}
	return nil
}

func TestDocumentedRuleDropsRepeatsAndNothingElse(t *testing.T) {
	t.Parallel()
	for mode, changes := range map[string]int{"all": 5 + 5 + 2 + 1, "net": 5 + 1} {
		t.Run(mode, func(t *testing.T) {
			t.Parallel()
			s := serverWith(t, harness.Function, "t")
			s.InsertRange("t", 1, 20, 20)
			s.Capture()
			pipeline := s.Pipeline(settings{"mode": mode, "start_from": "snapshot", "stop_at": "latest"})
			var consumer doubleReceiver
			pipeline.Start(consumer.write).Finish()
			s.Commit("UPDATE t SET v = 'a' WHERE id <= 5")
			s.Commit("UPDATE t SET v = 'b' WHERE id <= 5; DELETE t WHERE id IN (5, 6)")
			s.Commit("INSERT t VALUES (5, 'again')")
			pipeline.Start(consumer.write).Finish()

			kept := withoutRepeats(consumer.received)
			assert.GreaterOrEqual(t, len(consumer.received), 2*len(kept))
			assert.Len(t, kept, 20+changes)
			assert.Equal(t, s.Rows("t"), harness.Replica{}.Apply(kept...))
			assert.Len(t, withoutRepeats(append(consumer.received, kept[0])), len(kept), "a late repeat from a reader that was replaced")
		})
	}
}

func TestDocumentedRuleKeepsEqualRowsWithoutAKey(t *testing.T) {
	t.Parallel()
	s := serverWith(t, harness.Function)
	s.Table(harness.Function, "log", "v int")
	s.Commit("INSERT log VALUES (1), (1), (1)")
	pipeline := s.Pipeline(settings{"start_from": "snapshot", "stop_at": "latest"})
	var consumer doubleReceiver
	pipeline.Start(consumer.write).Finish()
	s.Commit("INSERT log VALUES (1), (1); UPDATE log SET v = 2")
	pipeline.Start(consumer.write).Finish()

	counts := map[string]int{}
	for _, m := range withoutRepeats(consumer.received) {
		// A change in the very millisecond in which the snapshot ends is counted again.
		if m.AllCopies {
			counts[string(m.Before)] = 0
		} else if m.Before != nil {
			counts[string(m.Before)]--
		}
		if m.After != nil {
			counts[string(m.After)]++
		}
	}
	assert.Equal(t, map[string]int{`{"v":1}`: 0, `{"v":2}`: 5}, counts)
}
