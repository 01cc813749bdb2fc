package iceberg

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/redpanda-data/benthos/v4/public/service"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/change"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/outputtest"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/tests/icebergtest"
)

// interceptor stands in for a catalog's answer to a commit. It may call the catalog.
type interceptor func(w http.ResponseWriter, r *http.Request, catalog http.Handler)

// interceptedRig has a catalog whose next commit of a snapshot goes to what is stored in next.
func interceptedRig(t *testing.T) (_ *rig, next *atomic.Pointer[interceptor]) {
	catalog, next := icebergtest.NewCatalog("file://"+t.TempDir()), new(atomic.Pointer[interceptor])
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.Method == http.MethodPost && strings.HasSuffix(r.URL.Path, "/dbo_t") {
			if intercept := next.Swap(nil); intercept != nil {
				(*intercept)(w, r, catalog)
				return
			}
		}
		catalog.ServeHTTP(w, r)
	}))
	t.Cleanup(server.Close)
	return rigOn(t, icebergtest.Connect(t, server.URL, ""), "", ""), next
}

func inTenure(number int64, message *service.Message) *service.Message {
	return message.WithContext(change.WithTenure(message.Context(), change.Tenure{Checkpoint: "first", Number: number}))
}

func TestAReplacedReaderIsRefusedEvenInTheMiddleOfItsCommit(t *testing.T) {
	t.Parallel()
	r, next := interceptedRig(t)
	r.write(r.change(change.Insert, `"id":1,"v":"a"`))
	old, late := r.output, r.change(change.Read, `"id":1,"v":"late"`)
	r.restart()
	newer := inTenure(2, r.change(change.Update, `"id":1,"v":"new"`))
	next.Store(new(interceptor(func(w http.ResponseWriter, request *http.Request, catalog http.Handler) {
		r.write(newer)
		catalog.ServeHTTP(w, request)
	})))
	_, err := old.Write(service.MessageBatch{late})
	require.ErrorContains(t, err, "another reader has taken over")
	assert.Equal(t, []string{`1 "new"`}, r.rows("id", "v"))
}

func TestACommitWhoseAnswerIsLostIsNotRepeated(t *testing.T) {
	t.Parallel()
	r, next := interceptedRig(t)
	r.source.Key = nil
	r.write(r.change(change.Insert, `"id":1,"v":"a"`))
	next.Store(new(interceptor(func(w http.ResponseWriter, request *http.Request, catalog http.Handler) {
		catalog.ServeHTTP(httptest.NewRecorder(), request)
		icebergtest.Refuse(w, http.StatusGatewayTimeout, "")
	})))
	again, err := r.output.Write(service.MessageBatch{r.change(change.Insert, `"id":1,"v":"a"`)})
	require.Error(t, err)
	r.write(again...)
	assert.Equal(t, []string{"1", "1"}, r.rows("id"))
	_, _, confirmed := r.input.Receipts()
	assert.Equal(t, int64(2), confirmed[0].Serial)
}

func TestACommitThatACompactionOvertakesIsMadeAgain(t *testing.T) {
	t.Parallel()
	r, next := interceptedRig(t)
	r.write(r.snapshot(`"id":1,"v":"a"`, `"id":2,"v":"a"`)...)
	next.Store(new(interceptor(func(w http.ResponseWriter, request *http.Request, catalog http.Handler) {
		r.stored.Compact()
		catalog.ServeHTTP(w, request)
	})))
	r.write(r.change(change.Update, `"id":1,"v":"b"`))
	assert.Equal(t, []string{`1 "b"`, `2 "a"`}, r.rows("id", "v"))
}

func TestATableThatIsWrittenWaitsQuietlyForOneThatIsBlocked(t *testing.T) {
	t.Parallel()
	r := newRig(t, "")
	batch := r.snapshot(`"id":1,"v":"a"`)
	r.source.Name, r.source.Stream.FromSnapshot = "blocked", false
	batch = append(batch, r.change(change.Insert, `"id":1,"v":"a"`))
	for range 3 {
		r.refused("dbo.blocked: .*no snapshot", batch...)
	}
	assert.Equal(t, int64(1), r.held())
}

func TestGoingBackIsNoticed(t *testing.T) {
	t.Parallel()
	r := newRig(t, "")
	r.write(r.snapshot(`"id":1,"v":"a"`, `"id":2,"v":"a"`)...)
	first, update := r.stored.Head(), r.change(change.Update, `"id":1,"v":"b"`)
	r.write(update)
	r.stored.RollBack(first)
	assert.Equal(t, int64(1), r.held())
	r.input.TurnsAway = true
	r.write(r.change(change.Update, `"id":2,"v":"behind a hole"`))
	r.input.TurnsAway = false
	r.write(update)
	assert.Equal(t, []string{`1 "b"`, `2 "a"`}, r.rows("id", "v"))

	r.stored.Compact()
	compacted := r.stored.Head()
	r.stored.Compact()
	assert.Equal(t, int64(2), r.held(), "a compaction loses nothing")
	r.write(r.change(change.Update, `"id":1,"v":"c"`))
	r.stored.RollBack(compacted)
	r.stored.ExpireAll()
	assert.Zero(t, r.held(), "only the property is left, which is of a later commit")

	r.write(r.snapshot(`"id":1,"v":"d"`)...)
	assert.Equal(t, []string{`1 "d"`}, r.rows("id", "v"))
	beforeRewrite := r.stored.Head()
	r.source.Columns[0].Type = decimalType(20, 2)
	r.write(r.change(change.Insert, `"id":"2.50","v":"d"`))
	r.stored.RollBack(beforeRewrite)
	assert.Zero(t, r.held(), "the old files lack the new id column")

	for _, lose := range []func(){r.stored.Truncate, r.stored.Drop} {
		r.write(r.snapshot(`"id":"1.00","v":"e"`)...)
		assert.Equal(t, []string{`"1.00" "e"`}, r.rows("id", "v"))
		assert.Positive(t, r.held())
		lose()
		assert.Zero(t, r.held())
	}
}

func TestARollbackIsNoticedAfterItsSnapshotsHaveExpired(t *testing.T) {
	for _, mode := range []string{modeReplica, modeHistory} {
		for _, op := range []change.Op{change.Insert, change.Update, change.Delete} {
			for commits := 1; commits <= 2; commits++ {
				t.Run(fmt.Sprint(mode, " ", op, " ", commits), func(t *testing.T) {
					t.Parallel()
					r := newRig(t, ", mode: "+mode)
					maintain := func() {
						for range commits {
							r.stored.Compact()
						}
						r.stored.ExpireAll()
					}
					r.write(r.snapshot(`"id":1,"v":"a"`, `"id":2,"v":"a"`, `"id":3,"v":"a"`)...)
					r.write(r.change(change.Delete, `"id":3,"v":"a"`))
					maintain()
					require.Equal(t, int64(2), r.held(), "upkeep alone loses nothing")

					before, row := r.stored.Head(), `"id":2,"v":"b"`
					if op == change.Insert {
						row = `"id":4,"v":"b"`
					}
					r.write(r.change(op, row))
					r.stored.RollBack(before)
					maintain()
					assert.Zero(t, r.held())

					r.write(r.snapshot(`"id":1,"v":"c"`)...)
					assert.Equal(t, int64(1), r.held(), "a write does not go on from the old receipt")
				})
			}
		}
	}
}

func TestOutsideUpkeepIsNoRollback(t *testing.T) {
	t.Parallel()
	r := newRig(t, "")
	r.fill()
	for round := range int64(4) {
		// The newest row goes in a commit of its own, after enough others for compactions.
		r.churn(9)
		r.write(r.change(change.Insert, `"id":200,"v":"a"`), r.change(change.Insert, `"id":201,"v":"a"`))
		r.write(r.change(change.Delete, `"id":201,"v":"a"`))
		r.stored.Compact()
		r.stored.Compact()
		r.stored.ExpireAll()
		require.Equal(t, 1+11*(round+1), r.held())
	}
}

func TestATakeoverSweepsRowsAtHigherPositions(t *testing.T) {
	t.Parallel()
	r := newRig(t, "")
	r.position = 1000
	r.write(r.snapshot(`"id":1,"v":"a"`, `"id":2,"v":"stale"`)...)
	r.input, r.position = outputtest.NewInput("second"), 0
	batch := r.snapshot(`"id":1,"v":"b"`)
	r.write(batch[0])
	assert.Equal(t, []string{`1 "b"`, `2 "stale"`}, r.rows("id", "v"), "the table stays whole meanwhile")
	r.restart()
	r.write(batch[1])
	assert.Equal(t, []string{`1 "b"`}, r.rows("id", "v"))
}

func TestATableCanBeHandedOver(t *testing.T) {
	t.Parallel()
	r := newRig(t, "")
	r.write(r.snapshot(`"id":1,"v":"a"`)...)
	r.input = outputtest.NewInput("second")
	r.input.Identity.Server = "elsewhere:1433"
	batch := r.snapshot(`"id":2,"v":"b"`)
	r.refused(`ALTER TABLE shop.dbo_t SET TBLPROPERTIES \('cdc.release' = 'true'\)`, batch...)
	r.stored.SetProperty("cdc.release", "true")
	r.write(batch...)
	assert.Equal(t, []string{`2 "b"`}, r.rows("id", "v"))
	assert.False(t, r.stored.Metadata().Get(`properties.cdc\.release`).Exists())
}

func TestTablesThatDoNotFitAreRefused(t *testing.T) {
	const fields = `"schema":{"type":"struct","schema-id":0,"fields":[{"id":1,"name":"id","required":`
	for reason, table := range map[string]string{
		"format version 3": fields + `false,"type":"int"}]},"properties":{"format-version":"3"}`,
		"partitioned":      fields + `false,"type":"int"}]},"partition-spec":{"spec-id":0,"fields":[{}]}`,
		"is required":      fields + `true,"type":"int"}]}`,
		"has the type":     fields + `false,"type":"fixed[2]"}]}`,
		"neither in S3":    fields + `false,"type":"int"}]},"location":"gs://lake/t"`,
		"is a history":     fields + `false,"type":"int"},{"id":2,"name":"_cdc_op","required":false,"type":"string"}]}`,
	} {
		t.Run(reason, func(t *testing.T) {
			t.Parallel()
			r := newRig(t, "")
			r.catalog.Call(http.MethodPost, "/namespaces", `{"namespace":["shop"]}`)
			r.catalog.Call(http.MethodPost, "/namespaces/shop/tables", `{"name":"dbo_t",`+table+"}")
			r.refused(reason, r.snapshot()...)
			assert.Contains(t, strings.Join(r.check(r.source), ""), reason)
		})
	}
}

func TestSomeoneElsesTableIsLeftAlone(t *testing.T) {
	t.Parallel()
	r := newRig(t, "")
	r.write(r.snapshot(`"id":1,"v":"theirs"`)...)
	r.stored.Compact()
	r.stored.ExpireAll()
	r.stored.Update(`{"action":"remove-properties","removals":["cdc.receipt"]}`,
		`{"action":"add-schema","schema":{"type":"struct","schema-id":1,"fields":[{"id":1,"name":"id","required":false,"type":"int"}]}}`,
		`{"action":"set-current-schema","schema-id":-1}`)
	r.refused("someone else has written to it", r.snapshot()...)
	assert.Equal(t, []string{"1"}, r.rows("id"))
}

func TestCheckNamesWhatWouldBeRefused(t *testing.T) {
	t.Parallel()
	r := newRig(t, "")
	twin, partial, unordered, keyless := r.source, r.source, r.source, r.source
	twin.Name, partial.Name, unordered.Name, keyless.Name = "T", "partial", "unordered", "keyless"
	partial.Stream.FromSnapshot, unordered.Stream.Unordered, keyless.Key = false, true, nil
	reasons := r.check(r.source, twin, partial, unordered, keyless)
	require.Len(t, reasons, 3)
	assert.Contains(t, reasons[0], "dbo.t goes there too")
	assert.Contains(t, reasons[1], "no snapshot is on its way")
	assert.Contains(t, reasons[2], "max_in_flight")
	r.fields += ", without_snapshot: create"
	assert.Empty(t, r.check(partial))
	r.fields += `, location: "file:///dev/null/lake"`
	assert.Contains(t, strings.Join(r.check(r.source), ""), "not a directory")
}
