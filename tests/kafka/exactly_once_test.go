package kafka

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"slices"
	"sync/atomic"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/benthosmssqlcdc/benthos-mssql-cdc/tests/harness"
)

func TestExample(t *testing.T) {
	r := newRig(t)
	table := "t" + r.prefix
	r.Table(harness.ChangeTable, table, idAndValue)
	r.InsertRange(table, 1, 3, 1)
	for range 2 {
		require.Zero(t, r.Example("kafka-exactly-once.yaml", "KAFKA_BROKERS="+r.brokers, "CDC_TABLE=dbo."+table).Wait())
	}
	assert.Equal(t, span(1, 3), r.ids("sqlserver."+r.Database+".dbo."+table))
}

func TestProcessorsMaySplitAndDropBatches(t *testing.T) {
	r := newRig(t, "t").with(settings{"batch": settings{"rows": 10}}, exactlyOnce)
	// The second batch is dropped whole, and the others go out in several writes.
	r.rest = `pipeline: {processors: [{mapping: 'root = if this.key.id > 10 && this.key.id <= 20 { deleted() }'}, {split: {size: 3}}]}`
	r.InsertRange("t", 1, 30, 1)
	r.drain()
	r.InsertRange("t", 31, 1, 1)
	r.drain()
	r.awaitCount(r.topic("t"), 21)
	assert.Equal(t, append(span(1, 10), span(21, 31)...), r.ids(r.topic("t")))
}

func TestBatchThatAnotherOutputRejectsIsAbortedAndSentWhole(t *testing.T) {
	r := newRig(t, "t").with(nil, exactlyOnce)
	var calls atomic.Int64
	web := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		if calls.Add(1) <= 3 {
			w.WriteHeader(http.StatusBadRequest)
		}
	}))
	defer web.Close()
	r.rest = fmt.Sprintf("output: {broker: {pattern: fan_out_fail_fast, outputs: [KAFKA, {cdc_http: {url: %q}}]}}", web.URL)
	r.InsertRange("t", 1, 20, 1)
	assert.Contains(t, r.drain(), "The output rejected")
	r.awaitCount(r.topic("t"), 20)
	assert.Equal(t, span(1, 20), r.ids(r.topic("t")))
}

func TestRefusedRowHidesItsWholeBatchUntilItIsMended(t *testing.T) {
	r := newRig(t, "t").with(nil, exactlyOnce)
	r.rest = `pipeline: {processors: [{mapping: 'root = if this.key.id == 8 { this.merge({"pad": range(0, 500)}) }'}, {split: {size: 3}}]}`
	r.InsertRange("t", 1, 10, 10)
	p := r.with(nil, settings{"max_message_bytes": "2KB"}).spawn()
	r.awaitPrinted(p, "delivery is blocked")
	assert.Contains(t, printed(p), "is larger than max_message_bytes")
	assert.Empty(t, r.ids(r.topic("t")))
	p.Signal(syscall.SIGTERM)
	p.Wait()

	r.drain()
	r.awaitCount(r.topic("t"), 10)
	assert.Equal(t, span(1, 10), r.ids(r.topic("t")))
}

func TestOutputMayBeAResource(t *testing.T) {
	r := newRig(t, "t").with(nil, exactlyOnce)
	r.rest = "output: {resource: outer}\noutput_resources: [{label: outer, broker: {outputs: [KAFKA, {drop: {}}]}}]"
	r.InsertRange("t", 1, 3, 1)
	assert.NotContains(t, r.drain(), "rejected")
	r.awaitCount(r.topic("t"), 3)
}

func TestCheckpointMayBeLargerThanARowMayBe(t *testing.T) {
	r := newRig(t, "t", "a", "b", "c", "d", "e", "f", "g", "h", "i").with(nil, merged(exactlyOnce, settings{"max_message_bytes": "2KB"}))
	r.InsertRange("t", 1, 3, 1)
	r.drain()
	r.awaitCount(r.topic("t"), 3)
	var sizes []int
	for _, record := range r.committed(r.cacheTopic()) {
		sizes = append(sizes, len(record.Value))
	}
	assert.Greater(t, slices.Max(sizes), 2048)
}

func TestEachDatabaseCommitsApart(t *testing.T) {
	r := newRig(t).with(settings{"databases": []string{"tenant_*"}, "batch": settings{"rows": 7}}, exactlyOnce)
	harness.NeedStandIn(t, "database names")
	names := []string{"tenant_a", "tenant_b", "tenant_c"}
	for _, name := range names {
		tenant := r.Tenant(name)
		tenant.Table(harness.ChangeTable, "t", idAndValue)
		tenant.Capture()
		tenant.InsertRange("t", 1, 30, 1)
	}
	for range 2 {
		assert.NotRegexp(t, fenced, r.drain())
	}
	for _, name := range names {
		assert.Equal(t, span(1, 30), r.ids(r.prefix+"."+name+".dbo.t"), name)
	}
}

func TestFrozenReaderCommitsNothingAfterItsSuccessor(t *testing.T) {
	r := newRig(t, "t").with(nil, exactlyOnce)
	harness.NeedStandIn(t, "sockets")
	// The batch waits here, with its records in the open transaction.
	thawed := make(chan struct{})
	web := httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) { <-thawed }))
	defer web.Close()
	slow := r
	slow.rest = fmt.Sprintf("output: {broker: {pattern: fan_out_sequential, outputs: [KAFKA, {cdc_http: {url: %q}}]}}", web.URL)
	r.InsertRange("t", 1, 10, 10)
	frozen := slow.spawn()
	harness.Eventually(t, "the open transaction", func() bool { return r.written(r.topic("t")) == 10 })
	frozen.Signal(syscall.SIGSTOP)
	assert.Empty(t, r.ids(r.topic("t")))

	r.DropConnections()
	r.Reconnect()
	r.drain()
	close(thawed)
	frozen.Signal(syscall.SIGCONT)
	r.InsertRange("t", 11, 1, 1)
	r.awaitIDs(11)
	assert.Equal(t, span(1, 11), r.ids(r.topic("t")))
}

// written counts a topic's offsets, committed or not.
func (r rig) written(topic string) (count int64) {
	ends, _ := r.admin.ListEndOffsets(r.t.Context(), topic) // none while it does not exist
	for _, end := range ends[topic] {
		count += max(0, end.Offset)
	}
	return count
}

func TestConfigsThatCannotKeepThePromiseAreRefused(t *testing.T) {
	r := newRig(t, "t").with(nil, exactlyOnce)
	r.InsertRange("t", 1, 1, 1)
	withRest := func(rest string) rig {
		changed := r
		changed.rest = rest
		return changed
	}
	onDisk := r
	onDisk.stateDir = t.TempDir()
	for reason, bad := range map[string]rig{
		"is a file cache":                       onDisk,
		"needs max_in_flight: 1":                r.with(settings{"max_in_flight": 2}, settings{"allow_unordered": true}),
		"cannot hold in the net modes":          r.with(settings{"mode": "net"}, nil),
		"Take the buffer out":                   withRest("buffer: {memory: {}}"),
		"only one output may have exactly_once": withRest("output: {broker: {outputs: [KAFKA, KAFKA]}}"),
		"this fallback can write a part":        withRest("output: {fallback: [KAFKA, {stdout: {}}]}"),
	} {
		code, log := bad.run()
		assert.Equal(t, 1, code, reason)
		assert.Contains(t, log, reason)
		code, report := bad.command("check")
		assert.Equal(t, 1, code, reason)
		assert.Contains(t, report, reason)
	}
	require.Zero(t, r.written(r.topic("t")))
}
