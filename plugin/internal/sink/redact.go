package sink

import (
	"cmp"
	"errors"
	"net"
	"net/url"
	"regexp"
	"slices"
	"strings"
)

// quoted matches from the first quotation mark to the last, in any language that a server may speak.
var quoted = regexp.MustCompile(`(?s)["«»„“”].*["«»„“”]`)

// WithoutQuoted takes out what a server's message quotes, which may be a row's value.
func WithoutQuoted(message string) string { return quoted.ReplaceAllString(message, `"…"`) }

// strayAt matches a URL with an @ behind the place where its login ends.
var strayAt = regexp.MustCompile(`^[a-zA-Z][\w+.-]*://[^?]*[@/][^?]*@`)

// HasStrayAt reports whether a URL's password seems to have a bare @ or /.
// Part of it would pass for the host or the path, which errors quote.
func HasStrayAt(address string) bool { return strayAt.MatchString(address) }

// ParseURL reads an HTTP address. Its error never quotes it: a token can be in its login, its path or its query.
func ParseURL(text string) (*url.URL, error) {
	invalid := errors.New("write https://host/path, and percent-encode a password and any #")
	address, err := url.Parse(text)
	switch {
	case err != nil, address.Hostname() == "", address.Scheme != "http" && address.Scheme != "https":
		return nil, invalid
	case strings.Contains(text, "#"), address.User != nil && HasStrayAt(text):
		// Part of a password would pass for the host, which errors name.
		return nil, invalid
	}
	return address, nil
}

// NetworkCause returns a failed request's error without the URL, which may hold a token,
// and without the local port, which would make each attempt's error differ from the last.
func NetworkCause(err error) error {
	if withURL, ok := errors.AsType[*url.Error](err); ok {
		err = withURL.Err
	}
	if withPorts, ok := errors.AsType[*net.OpError](err); ok {
		err = withPorts.Err
	}
	return err
}

// Secrets are texts that no error may hold, such as a password that a server echoes.
type Secrets []string

// Hide replaces each secret in a text, also where it is percent-encoded.
func (s Secrets) Hide(text string) string {
	var forms []string
	for _, secret := range s {
		if secret != "" {
			forms = append(forms, secret, url.QueryEscape(secret), url.PathEscape(secret))
		}
	}
	// A secret that starts with another must go first, or its tail would stay.
	slices.SortFunc(forms, func(a, b string) int { return cmp.Compare(len(b), len(a)) })
	var pairs []string
	for _, form := range forms {
		pairs = append(pairs, form, "…")
	}
	return strings.NewReplacer(pairs...).Replace(text)
}

// HideIn returns an error with no secret in its text. errors.Is and errors.As still see the original.
func (s Secrets) HideIn(err error) error {
	if err == nil {
		return nil
	}
	return &hiddenError{text: s.Hide(err.Error()), cause: err}
}

type hiddenError struct {
	text  string
	cause error
}

func (e *hiddenError) Error() string { return e.text }
func (e *hiddenError) Unwrap() error { return e.cause }
