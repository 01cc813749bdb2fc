package catalog

import (
	"cmp"
	"crypto/tls"
	"errors"
	"fmt"
	"net/http"

	"github.com/tidwall/gjson"

	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/internal/sink"
)

var (
	// ErrNotFound tells that a table or a namespace does not exist.
	ErrNotFound = errors.New("not found")
	// ErrConflict tells that someone else was first, and that nothing was changed.
	ErrConflict = errors.New("conflict")
)

// answerError is a catalog's refusal of a request.
type answerError struct {
	status  int
	message string
	// isOwn tells that the answer has the protocol's form. A proxy answers 404 while the catalog restarts, and no table is missing then.
	isOwn bool
}

func (e *answerError) Error() string {
	return fmt.Sprintf("the catalog answers %d: %.500s", e.status, cmp.Or(e.message, http.StatusText(e.status)))
}

func (e *answerError) Is(target error) bool {
	return target == ErrNotFound && e.status == http.StatusNotFound && e.isOwn || target == ErrConflict && e.status == http.StatusConflict
}

// statusTokenExpired is the protocol's own.
const statusTokenExpired = 419

func (c *Client) explain(status int, body []byte) error {
	// AWS's gateway answers in a form of its own.
	message := cmp.Or(gjson.GetBytes(body, "error.message").Str, gjson.GetBytes(body, "message").Str)
	secrets := c.config.Secrets
	if used := c.token.Load(); used != nil {
		secrets = append(sink.Secrets{used.text}, secrets...)
	}
	answer := &answerError{status, secrets.Hide(message), gjson.GetBytes(body, "error").IsObject()}
	switch status {
	case http.StatusNotFound, http.StatusConflict, http.StatusRequestTimeout, http.StatusTooManyRequests:
		return sink.Fail(nil, "", answer)
	case http.StatusUnauthorized, statusTokenExpired:
		c.token.Store(nil)
		return sink.Refuse(nil, "", fmt.Errorf("%w; check the sign-in under catalog", answer))
	case http.StatusForbidden:
		return sink.Refuse(nil, "", fmt.Errorf("%w; check the sign-in under catalog, and let it list, create, read and change the namespace's tables", answer))
	}
	switch {
	case status >= http.StatusInternalServerError:
		return sink.Fail(nil, "", fmt.Errorf("%w; it is tried again", answer))
	case status < http.StatusBadRequest:
		return sink.Refuse(nil, "", fmt.Errorf("%w; set catalog.uri to the address that it redirects to", answer))
	}
	return sink.Refuse(nil, "", answer)
}

func (c *Client) unreachable(err error) error {
	cause := c.config.Secrets.HideIn(sink.NetworkCause(err))
	if _, untrusted := errors.AsType[*tls.CertificateVerificationError](err); untrusted {
		return sink.Refuse(nil, "", fmt.Errorf("cannot reach the catalog at %s: %w; name its authority's certificate in catalog.tls", c.config.URI, cause))
	}
	return sink.Fail(nil, "", fmt.Errorf("cannot reach the catalog at %s: %w; check catalog.uri and the network", c.config.URI, cause))
}
