package servers

import (
	"bytes"
	"encoding/json"
	"io"
	"net/http"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"github.com/twmb/avro"
	"github.com/twmb/franz-go/pkg/sr"
	"github.com/twmb/franz-go/pkg/sr/srfake"
)

// Registry is franz-go's fake schema registry, with the BACKWARD rule that real ones apply by default and it lacks.
type Registry struct {
	*srfake.Registry
	t testing.TB
}

// NewRegistry starts one that lasts as long as the test. ClearInterceptors takes the rule away.
func NewRegistry(t testing.TB, options ...srfake.Option) *Registry {
	r := &Registry{srfake.New(options...), t}
	t.Cleanup(r.Close)
	r.Intercept(r.applyRule)
	return r
}

func (r *Registry) applyRule(w http.ResponseWriter, request *http.Request) (handled bool) {
	path, onlyAsks := strings.CutPrefix(request.URL.Path, "/compatibility")
	subject, isVersion := strings.CutSuffix(strings.TrimPrefix(path, "/subjects/"), "/versions")
	if !isVersion || request.Method != http.MethodPost {
		return false
	}
	body, _ := io.ReadAll(request.Body)
	request.Body = io.NopCloser(bytes.NewReader(body))
	var proposed sr.Schema
	if json.Unmarshal(body, &proposed) != nil {
		return false
	}
	next, err := parseWithoutDecimals(proposed.Schema)
	if err != nil {
		return answer(w, http.StatusUnprocessableEntity, sr.ResponseError{ErrorCode: sr.ErrInvalidSchema.Code, Message: err.Error()})
	}
	versions := r.Versions(subject)
	if len(versions) == 0 {
		return false
	}
	latest, err := parseWithoutDecimals(versions[len(versions)-1])
	if err == nil {
		err = avro.CheckCompatibility(latest, next)
	}
	switch {
	case err == nil:
		return false
	case onlyAsks:
		return answer(w, http.StatusOK, sr.CheckCompatibilityResult{Messages: []string{err.Error()}})
	}
	return answer(w, http.StatusConflict, sr.ResponseError{ErrorCode: sr.ErrIncompatibleSchema.Code, Message: err.Error()})
}

// parseWithoutDecimals leaves them as bytes. Confluent's registry asks Avro's Java library, whose check goes by the underlying types.
func parseWithoutDecimals(text string) (*avro.Schema, error) {
	return avro.Parse(strings.ReplaceAll(text, `,"logicalType":"decimal"`, ""))
}

func answer[T any](w http.ResponseWriter, status int, body T) bool {
	w.WriteHeader(status)
	_ = json.NewEncoder(w).Encode(body) // the client reports an answer that is cut short
	return true
}

// Versions returns a subject's schemas, oldest first.
func (r *Registry) Versions(subject string) (schemas []string) {
	for {
		version, found := r.GetSchema(subject, len(schemas)+1)
		if !found {
			return schemas
		}
		schemas = append(schemas, version.Schema.Schema)
	}
}

// Decode reads a record's key or value by the schema that it names, which must be one of the subject's. It returns JSON, with a decimal as a fraction: "11/10".
func (r *Registry) Decode(subject string, data []byte) string {
	r.t.Helper()
	id, payload, err := new(sr.ConfluentHeader).DecodeID(data)
	require.NoError(r.t, err)
	for number := 1; ; number++ {
		version, found := r.GetSchema(subject, number)
		require.True(r.t, found, "%s has no schema %d", subject, id)
		if version.ID != id {
			continue
		}
		schema, err := avro.Parse(version.Schema.Schema)
		require.NoError(r.t, err)
		var value any
		rest, err := schema.Decode(payload, &value)
		require.NoError(r.t, err)
		require.Empty(r.t, rest)
		text, err := json.Marshal(value)
		require.NoError(r.t, err)
		return string(text)
	}
}
