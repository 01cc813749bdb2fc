package http

import (
	"context"
	"fmt"
	"math"
	"net/http"
	"time"

	"github.com/redpanda-data/benthos/v4/public/service"

	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/internal/sink"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/internal/sink/lines"
)

// unlimited leaves room for doubling.
const unlimited = math.MaxInt / 2

// output takes one batch at a time. It leaves resending, and the back-off, to the input.
type output struct {
	settings settings
	endpoint *endpoint
	keys     keyMaker
	log      *service.Logger

	// mostItems bounds the next request. It halves in the search for a message that the endpoint refuses.
	// After another failure it is that request's size, so that the resend is the same and has the same key.
	mostItems int
	// mostBytes falls when the endpoint answers 413, and stays low.
	mostBytes int
	// wasRefused tells that the endpoint has answered 400 or 422 since the last whole batch.
	wasRefused bool
}

func newOutput(s settings, log *service.Logger) *output {
	return &output{settings: s, endpoint: newEndpoint(s), keys: newKeyMaker(s), log: log, mostItems: unlimited, mostBytes: unlimited}
}

// Connect does nothing: only a request tells whether the endpoint works.
func (o *output) Connect(context.Context) error { return nil }

func (o *output) Close(context.Context) error {
	o.endpoint.client.CloseIdleConnections()
	return nil
}

// WriteBatch rejects the first message that it could not deliver and all behind it, which keeps them in order.
func (o *output) WriteBatch(ctx context.Context, batch service.MessageBatch) error {
	bodies, refusal := sink.Bodies(batch)
	items := itemsOf(batch, bodies)
	for next := 0; next < len(items); {
		finished, err := o.send(ctx, o.nextRun(items[next:]))
		if err != nil {
			return sink.RejectFrom(batch, next, err)
		}
		next += finished
		o.keys.finished += uint64(finished)
	}
	o.mostItems, o.wasRefused = unlimited, false
	if refusal != nil {
		return sink.RejectFrom(batch, len(items), refusal)
	}
	return nil
}

// nextRun returns the items for one request.
func (o *output) nextRun(items []item) []item {
	if o.settings.perMessage {
		return items[:1]
	}
	items = items[:min(len(items), o.mostItems)]
	size := 0
	for i, each := range items {
		size += len(each.body)
		if size > o.mostBytes {
			return items[:max(i, 1)]
		}
	}
	return items
}

// send makes one request, and returns how many items are finished. That is none if a smaller request should follow at once.
func (o *output) send(ctx context.Context, run []item) (finished int, err error) {
	r := o.requestFor(run)
	failed := o.endpoint.post(ctx, r)
	if failed == nil {
		o.mostItems = min(2*o.mostItems, unlimited)
		return len(run), nil
	}

	setsAside := o.settings.deadLetterFile != ""
	// With nowhere to put the message, the search only serves to name it, so it waits for a second refusal.
	searches := failed.blamesContent() && (setsAside || o.wasRefused)
	o.wasRefused = o.wasRefused || failed.blamesContent()
	switch {
	case len(run) > 1 && failed.status == http.StatusRequestEntityTooLarge:
		o.mostItems, o.mostBytes = len(run)/2, len(r.body)/2
		o.log.Warnf("%s answered 413 to %d bytes, so requests are smaller from now on.", o.settings.origin(), len(r.body))
		return 0, nil
	case len(run) > 1 && searches:
		o.mostItems = len(run) / 2
		o.log.Infof("%s answered %d to %d messages. They are sent in parts, to find the one at fault.", o.settings.origin(), failed.status, len(run))
		return 0, nil
	case failed.blamesContent() && setsAside:
		return 1, o.setAside(run[0], failed.status)
	}
	o.mostItems = len(run)
	return 0, errorOf(run, failed)
}

func (o *output) requestFor(run []item) request {
	var r request
	if o.settings.perMessage {
		r = singleRequest(run[0])
	} else {
		r = arrayRequest(run)
	}
	r.key = o.keys.keyOf(run, r.body)
	return r
}

func (o *output) setAside(refused item, status int) error {
	answer := fmt.Sprintf("%s answered %d", o.settings.origin(), status)
	if err := lines.Append(o.settings.deadLetterFile, lines.Add(nil, asJSON(refused.body)), 0o600); err != nil {
		return sink.RefuseMessage(refused.message, fmt.Errorf("%s, and the message cannot be added to %s: %w", answer, fieldDeadLetterFile, err))
	}
	o.log.Warnf("%v", sink.RefuseMessage(refused.message, fmt.Errorf("%s, so the message is now in %s.", answer, o.settings.deadLetterFile)))
	return nil
}

// errorOf names a table only if the request had one message.
func errorOf(run []item, failed *failure) error {
	err := sink.Fail(nil, "", failed)
	if len(run) == 1 {
		err = sink.RefuseMessage(run[0].message, failed)
	}
	err.Lasting = failed.lasting
	if failed.pausedUntil.IsZero() {
		return err
	}
	return fmt.Errorf("%w. Its Retry-After allows no request before %s", err, failed.pausedUntil.UTC().Format(time.RFC3339))
}
