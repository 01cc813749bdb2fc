package http

import (
	"encoding/json"
	"encoding/pem"
	"fmt"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/redpanda-data/benthos/v4/public/service"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/change"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/outputtest"
)

// call is a request that the server has had.
type call struct {
	body   string
	header http.Header
	at     time.Time
}

type server struct {
	t     *testing.T
	url   string
	input *outputtest.Input
	// mu guards calls.
	mu    sync.Mutex
	calls []call
}

// serve gives `answer` each request, and how many came before it.
func serve(t *testing.T, answer func(w http.ResponseWriter, earlier int, body string)) *server {
	s := &server{t: t, input: outputtest.NewInput("checkpoint")}
	listener := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		body, err := io.ReadAll(r.Body)
		assert.NoError(t, err)
		assert.Equal(t, "POST /hook", r.Method+" "+r.URL.Path)
		s.mu.Lock()
		earlier := len(s.calls)
		s.calls = append(s.calls, call{string(body), r.Header, time.Now()})
		s.mu.Unlock()
		answer(w, earlier, string(body))
	}))
	t.Cleanup(listener.Close)
	s.url = listener.URL + "/hook"
	return s
}

func accept(http.ResponseWriter, int, string) {}

func (s *server) open(fields string) *outputtest.Output {
	output, err := outputtest.Open(s.t, outputName, fmt.Sprintf("url: %q, %s", s.url, fields))
	require.NoError(s.t, err)
	return output
}

func (s *server) seen() []call {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Clone(s.calls)
}

func (s *server) keys() (keys []string) {
	for _, each := range s.seen() {
		keys = append(keys, each.header.Get(idempotencyKey))
	}
	return keys
}

// batch returns changes that a mapping has made into these bodies.
func (s *server) batch(bodies ...string) (batch service.MessageBatch) {
	for i, body := range bodies {
		message := s.input.Message(change.Table{Schema: "dbo", Name: "t"}, fmt.Sprintf(`{"op":"insert","position":%q}`, outputtest.Position(i+1)))
		message.SetBytes([]byte(body))
		batch = append(batch, message)
	}
	return batch
}

func numbers(count int) (bodies []string) {
	for i := range count {
		bodies = append(bodies, fmt.Sprint(100+i))
	}
	return bodies
}

func write(t *testing.T, output *outputtest.Output, batch service.MessageBatch) {
	t.Helper()
	_, err := output.Write(batch)
	require.NoError(t, err)
}

func TestOnly2xxCountsAndNoRedirectIsFollowed(t *testing.T) {
	for status, lasting := range map[int]bool{
		301: true, 302: true, 303: true, 304: true, 307: true, 308: true, 401: true, 404: true, 413: true, 408: false, 409: false, 429: false, 500: false, 599: false,
	} {
		s := serve(t, func(w http.ResponseWriter, earlier int, _ string) {
			w.Header().Set("Location", "/login?token=secret")
			w.WriteHeader([]int{status, http.StatusNoContent}[earlier])
		})
		deadLetters := filepath.Join(t.TempDir(), "refused")
		output := s.open("dead_letter_file: " + deadLetters)
		again, err := output.Write(s.batch("1"))
		require.Error(t, err, status)
		assert.Contains(t, output.Log(), fmt.Sprint("answered ", status))
		assert.NotContains(t, output.Log(), "secret")
		assert.Equal(t, lasting, s.input.Blocked()[0].Lasting, status)
		assert.NoFileExists(t, deadLetters)
		write(t, output, again)
		assert.Len(t, s.seen(), 2)
	}
}

func TestMessagesOfAnyShape(t *testing.T) {
	s := serve(t, accept)
	bodies := []string{`{"a":9007199254740993}`, "a,\"b\"\n", "\xff\x00", ""}
	write(t, s.open(""), s.batch(bodies...))
	write(t, s.open("per: message"), s.batch(bodies[:3]...))
	write(t, s.open(`headers: {content-type: text/csv, Authorization: "Bearer x\n"}`), service.MessageBatch{service.NewMessage([]byte("1"))})

	var got []string
	for _, each := range s.seen() {
		got = append(got, each.header.Get("Content-Type")+" "+each.body)
	}
	assert.Equal(t, []string{
		`application/json [{"a":9007199254740993},"a,\"b\"\n","/wA=",""]`,
		"application/json " + bodies[0], "text/plain; charset=utf-8 " + bodies[1], "application/octet-stream " + bodies[2],
		"text/csv [1]",
	}, got)
	assert.Equal(t, "Bearer x", s.seen()[4].header.Get("Authorization"))
}

func TestKeyIsTheSameOnAResendAndDiffersForEqualBodies(t *testing.T) {
	s := serve(t, func(w http.ResponseWriter, earlier int, _ string) {
		if earlier == 1 {
			w.WriteHeader(http.StatusBadGateway)
		}
	})
	// The last two are parts that a processor has made of one change.
	batch := s.batch("{}", "{}")
	batch = append(batch, batch[1].Copy())
	output := s.open("per: message")
	again, err := output.Write(batch)
	require.Error(t, err)
	write(t, output, again)
	write(t, s.open("per: message"), batch)

	keys := s.keys()
	a, b, c := keys[0], keys[1], keys[3]
	assert.Equal(t, []string{a, b, b, c, a, b, c}, keys, "a restart changes nothing")
	assert.Len(t, slices.Compact(slices.Sorted(slices.Values(keys))), 3)
}

func TestKeysOfSnapshotRowsAndOfMessagesWithoutAnOriginDiffer(t *testing.T) {
	s := serve(t, accept)
	output := s.open("")
	for id := range 2 {
		read := s.input.Message(change.Table{Name: "t"}, fmt.Sprintf(`{"op":"read","position":"01","key":{"id":%d}}`, id))
		read.SetBytes([]byte("{}"))
		write(t, output, service.MessageBatch{read})
		write(t, output, service.MessageBatch{service.NewMessage([]byte("{}"))})
	}
	assert.Len(t, slices.Compact(slices.Sorted(slices.Values(s.keys()))), 4)
}

func TestRefusedMessagesGoToTheDeadLetterFileAlone(t *testing.T) {
	var accepted []json.Number
	s := serve(t, func(w http.ResponseWriter, _ int, body string) {
		var messages []json.Number
		if json.Unmarshal([]byte(body), &messages) != nil {
			w.WriteHeader(http.StatusUnprocessableEntity)
			return
		}
		accepted = append(accepted, messages...)
	})
	bodies := numbers(1000)
	good := slices.Concat(bodies[1:600], bodies[601:])
	bodies[0], bodies[600] = "{\n\"v\": \"private\"}", "two\nlines"
	deadLetters := filepath.Join(t.TempDir(), "new", "refused.jsonl")
	output := s.open("dead_letter_file: " + deadLetters)
	write(t, output, s.batch(bodies...))

	assert.Less(t, len(s.seen()), 80)
	assert.Equal(t, fmt.Sprint(good), fmt.Sprint(accepted))
	text, err := os.ReadFile(deadLetters)
	require.NoError(t, err)
	assert.Equal(t, `{"v":"private"}`+"\n"+`"two\nlines"`+"\n", string(text))
	assert.Contains(t, output.Log(), "dbo.t at "+outputtest.Position(601))
	assert.NotContains(t, output.Log(), "private")
}

func TestMessageIsHeldWhileTheDeadLetterFileCannotBeWritten(t *testing.T) {
	s := serve(t, func(w http.ResponseWriter, _ int, _ string) { w.WriteHeader(http.StatusBadRequest) })
	again, err := s.open("dead_letter_file: " + t.TempDir()).Write(s.batch("1", "2"))
	require.ErrorContains(t, err, "cannot be added to dead_letter_file")
	assert.Len(t, again, 2)
}

func TestPartOfABatchIsResentAsItWas(t *testing.T) {
	s := serve(t, func(w http.ResponseWriter, earlier int, _ string) {
		if earlier < 2 {
			w.WriteHeader([]int{http.StatusBadRequest, http.StatusGatewayTimeout}[earlier])
		}
	})
	output := s.open("dead_letter_file: " + filepath.Join(t.TempDir(), "refused"))
	again, err := output.Write(s.batch(numbers(4)...))
	require.Error(t, err)
	write(t, output, again)
	assert.Equal(t, "[100,101]", s.seen()[2].body)
	assert.Equal(t, s.keys()[1], s.keys()[2])
}

func TestRequestsShrinkToWhatTheEndpointTakes(t *testing.T) {
	var accepted []string
	s := serve(t, func(w http.ResponseWriter, _ int, body string) {
		if len(body) > 100 {
			w.WriteHeader(http.StatusRequestEntityTooLarge)
			return
		}
		accepted = append(accepted, strings.Split(strings.Trim(body, "[]"), ",")...)
	})
	write(t, s.open(""), s.batch(numbers(200)...))
	assert.Less(t, len(s.seen()), 30)
	assert.Equal(t, numbers(200), accepted)
}

func TestNoRequestIsMadeBeforeRetryAfter(t *testing.T) {
	t.Parallel()
	s := serve(t, func(w http.ResponseWriter, earlier int, _ string) {
		if earlier == 0 {
			w.Header().Set("Retry-After", "2")
			w.WriteHeader(http.StatusTooManyRequests)
		}
	})
	output := s.open("")
	for again := s.batch("1"); len(again) > 0; {
		again, _ = output.Write(again)
	}
	calls := s.seen()
	require.Len(t, calls, 2)
	assert.GreaterOrEqual(t, calls[1].at.Sub(calls[0].at), 2*time.Second)
}

func TestRetryAfterInEachForm(t *testing.T) {
	now := time.Date(2027, 1, 2, 9, 0, 0, 0, time.UTC)
	later := now.Add(time.Minute).Format(http.TimeFormat)
	for text, want := range map[string]time.Duration{"": 0, "soon": 0, "-1": 0, "7": 7 * time.Second, "99999999999999": time.Hour, later: time.Minute} {
		assert.Equal(t, want, retryAfter(http.Header{"Retry-After": {text}}, now), text)
	}
	assert.Equal(t, time.Minute, retryAfter(http.Header{"Retry-After": {later}, "Date": {now.Format(http.TimeFormat)}}, now.Add(time.Hour)))
}

func TestSilentEndpointTimesOut(t *testing.T) {
	s := serve(t, func(http.ResponseWriter, int, string) { <-t.Context().Done() })
	_, err := s.open("timeout: 50ms").Write(s.batch("1"))
	require.ErrorContains(t, err, "no answer within 50ms; if the endpoint is only slow, raise timeout")
}

func TestMalformedAnswerIsNotQuoted(t *testing.T) {
	s := serve(t, func(w http.ResponseWriter, _ int, body string) {
		conn, _, err := http.NewResponseController(w).Hijack()
		if assert.NoError(t, err) {
			fmt.Fprint(conn, body, "\r\n\r\n")
			conn.Close()
		}
	})
	_, err := s.open("").Write(s.batch(`"private"`))
	require.ErrorContains(t, err, "malformed")
	assert.NotContains(t, err.Error(), "private")
}

func TestCheckVerifiesTheCertificateAndMakesNoRequest(t *testing.T) {
	listener := httptest.NewUnstartedServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) { assert.Equal(t, "/write", r.URL.Path) }))
	listener.Config.ErrorLog = log.New(io.Discard, "", 0)
	listener.StartTLS()
	trust := fmt.Sprintf(", tls: {root_cas: %q}", pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: listener.Certificate().Raw}))
	check := func(fields string) error {
		_, err := outputtest.Check(t, outputName, fmt.Sprintf("url: %q", listener.URL+"/secret")+fields, outputtest.Owner{})
		return err
	}
	require.ErrorContains(t, check(""), "tls.root_cas_file")
	require.NoError(t, check(trust))
	require.ErrorContains(t, check(trust+", dead_letter_file: "+t.TempDir()), "dead_letter_file")
	output, err := outputtest.Open(t, outputName, fmt.Sprintf("url: %q", listener.URL+"/write")+trust)
	require.NoError(t, err)
	write(t, output, service.MessageBatch{service.NewMessage(nil)})

	listener.Close()
	err = check(trust)
	require.ErrorContains(t, err, "connection refused")
	assert.NotContains(t, err.Error(), "secret")
}

func TestBadConfigNamesTheField(t *testing.T) {
	const base = "url: 'http://127.0.0.1:1', "
	for fields, want := range map[string]string{
		"url: ''":                                "url: write https://",
		"url: '127.0.0.1:1/x'":                   "url: write https://",
		"url: 'http://u:1#x@127.0.0.1:1'":        "url: write https://",
		"url: 'http://127.0.0.1:1/${! @table }'": "url: it is the same for every message",
		base + "headers: {A: '${! @table }'}":    "headers: A: it is the same for every message",
		base + "headers: {idempotency-key: a}":   "headers: each request gets its own",
		base + "tls: {enabled: true}":            "never encrypted",
		base + "per: row":                        `per: "row" is not one of`,
		base + "timeout: 0s":                     "timeout: ",
	} {
		_, err := outputtest.Open(t, outputName, fields)
		require.ErrorContains(t, err, want, fields)
	}
}
