package http

import (
	"bytes"
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strconv"
	"strings"
	"time"

	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/internal/sink"
)

const (
	idempotencyKey = "Idempotency-Key"
	// longestPause bounds Retry-After, so that one mistaken answer cannot stop the pipeline for days.
	longestPause = time.Hour
	// longestSleep is how much of a pause a write sits out. A longer one goes back to the input,
	// which can stop meanwhile, and which checks before each resend that no standby has replaced it.
	longestSleep = time.Second
	// mostDrained is how much of an answer is read so that its connection can be used again.
	mostDrained = 64 << 10
)

// failure is a request that did not count as delivered. It quotes nothing of the answer, which may echo a row.
type failure struct {
	// status is 0 if there was no answer.
	status  int
	reason  string
	lasting bool
	// pausedUntil is set if no request was made, because the last answer's Retry-After had not passed.
	pausedUntil time.Time
}

func (f *failure) Error() string { return f.reason }

// blamesContent reports whether the endpoint has found fault with a message.
func (f *failure) blamesContent() bool {
	return f.status == http.StatusBadRequest || f.status == http.StatusUnprocessableEntity
}

// endpoint makes one request at a time.
type endpoint struct {
	settings settings
	client   *http.Client
	// pausedBy is the answer whose Retry-After ends at pausedUntil.
	pausedBy    *failure
	pausedUntil time.Time
}

func newEndpoint(s settings) *endpoint {
	return &endpoint{settings: s, client: &http.Client{
		Transport: &http.Transport{
			Proxy:             http.ProxyFromEnvironment,
			TLSClientConfig:   s.tls,
			ForceAttemptHTTP2: true,
			IdleConnTimeout:   time.Minute,
			// A request that times out leaves its HTTP/2 connection in use, also if that has gone silent.
			HTTP2: &http.HTTP2Config{SendPingTimeout: s.timeout},
		},
		// A client that follows a 302 turns the POST into a GET with no body.
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
	}}
}

// post returns nil if the answer is 2xx.
func (e *endpoint) post(ctx context.Context, r request) *failure {
	if failed := e.awaitTurn(ctx); failed != nil {
		return failed
	}
	ctx, cancel := context.WithTimeout(ctx, e.settings.timeout)
	defer cancel()
	post, err := http.NewRequestWithContext(ctx, http.MethodPost, e.settings.url.String(), bytes.NewReader(r.body))
	if err != nil {
		return unanswered(e.settings, err)
	}
	post.Header = e.settings.headers.Clone()
	post.Host = cmp.Or(post.Header.Get("Host"), post.Host)
	post.Header.Set("Content-Type", cmp.Or(post.Header.Get("Content-Type"), r.contentType))
	post.Header.Set(idempotencyKey, r.key)

	answer, err := e.client.Do(post)
	if err != nil {
		return unanswered(e.settings, err)
	}
	defer answer.Body.Close()
	_, _ = io.CopyN(io.Discard, answer.Body, mostDrained) // the status has said all
	if answer.StatusCode/100 == 2 {
		return nil
	}
	failed := answered(e.settings, answer.StatusCode)
	e.pausedBy, e.pausedUntil = failed, time.Now().Add(retryAfter(answer.Header, time.Now()))
	return failed
}

func (e *endpoint) awaitTurn(ctx context.Context) *failure {
	pause := time.Until(e.pausedUntil)
	if pause <= 0 {
		return nil
	}
	select {
	case <-time.After(min(pause, longestSleep)):
	case <-ctx.Done():
	}
	if time.Until(e.pausedUntil) <= 0 {
		return nil
	}
	return &failure{reason: e.pausedBy.reason, lasting: e.pausedBy.lasting, pausedUntil: e.pausedUntil}
}

// retryAfter returns the pause that an answer asks for, in seconds or by a date.
func retryAfter(header http.Header, now time.Time) time.Duration {
	text := header.Get("Retry-After")
	if seconds, err := strconv.ParseUint(text, 10, 64); err == nil {
		return time.Duration(min(seconds, uint64(longestPause/time.Second))) * time.Second
	}
	until, err := http.ParseTime(text)
	if err != nil {
		return 0
	}
	// The server's clock may be off, but its two dates agree.
	if sent, err := http.ParseTime(header.Get("Date")); err == nil {
		now = sent
	}
	return max(0, min(until.Sub(now), longestPause))
}

func answered(s settings, status int) *failure {
	remedy, lasting := "check url and headers", true
	switch status {
	case http.StatusBadRequest, http.StatusUnprocessableEntity:
		remedy = "the endpoint's own log may say why. Mend it or the message, or set " + fieldDeadLetterFile + " to go on without such messages"
	case http.StatusUnauthorized, http.StatusForbidden:
		remedy = "check the credentials in url or headers"
	case http.StatusRequestEntityTooLarge:
		remedy = "raise the endpoint's limit, or leave large columns out"
	case http.StatusRequestTimeout, http.StatusConflict, http.StatusLocked, http.StatusTooEarly, http.StatusTooManyRequests:
		remedy, lasting = "it is tried again", false
	}
	switch status / 100 {
	case 3:
		remedy = "redirects are not followed, so set url to the address that it redirects to"
	case 5:
		remedy, lasting = "it is tried again", false
	}
	name := strings.TrimSpace(fmt.Sprintf("%d %s", status, http.StatusText(status)))
	return &failure{status: status, reason: fmt.Sprintf("%s answered %s; %s", s.origin(), name, remedy), lasting: lasting}
}

func unanswered(s settings, err error) *failure {
	err = sink.NetworkCause(err)
	// The error for a malformed answer quotes it.
	cause, remedy, lasting := sink.WithoutQuoted(err.Error()), "check url, and that the endpoint is up", false
	_, untrusted := errors.AsType[*tls.CertificateVerificationError](err)
	_, notTLS := errors.AsType[tls.RecordHeaderError](err)
	switch {
	case errors.Is(err, context.DeadlineExceeded):
		cause, remedy = "no answer within "+s.timeout.String(), "if the endpoint is only slow, raise "+fieldTimeout
	case untrusted:
		remedy, lasting = "check the host's name, or give its authority's certificate in tls.root_cas_file", true
	case notTLS, errors.Is(err, http.ErrSchemeMismatch):
		remedy, lasting = "the port does not speak TLS, so check url", true
	}
	return &failure{reason: fmt.Sprintf("cannot reach %s: %s; %s", s.origin(), cause, remedy), lasting: lasting}
}
