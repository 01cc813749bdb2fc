// Package catalog is a client of Iceberg's REST catalog protocol.
//
// iceberg-go has one too, but it brings that library's query engine along, with Arrow's kernels, Substrait and gRPC.
package catalog

import (
	"bytes"
	"cmp"
	"context"
	"crypto/tls"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strings"
	"sync/atomic"
	"time"

	"github.com/apache/iceberg-go"

	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/internal/sink"
)

// Config says where a catalog is.
type Config struct {
	URI, Warehouse string
	// Prefix is the part of the paths behind /v1, for a catalog that does not tell it.
	Prefix  string
	Headers map[string]string
	TLS     *tls.Config
	Timeout time.Duration
	SignIn  SignIn
	// Secrets are kept out of errors.
	Secrets sink.Secrets
}

// Client is safe for concurrent use. Its errors are those of package sink.
type Client struct {
	config Config
	http   *http.Client
	// routes is nil until the catalog has answered once.
	routes atomic.Pointer[routes]
	token  atomic.Pointer[token]
}

// routes is what the catalog says of its paths.
type routes struct{ base, levelSeparator string }

// New does not use the network.
func New(config Config) *Client {
	transport := http.DefaultTransport.(*http.Transport).Clone()
	transport.TLSClientConfig, transport.MaxIdleConnsPerHost = config.TLS, 16
	config.URI = strings.TrimSuffix(strings.TrimRight(config.URI, "/"), "/v1")
	// A redirect would carry the headers to another host.
	stay := func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse }
	return &Client{config: config, http: &http.Client{Transport: transport, Timeout: config.Timeout, CheckRedirect: stay}}
}

// Close closes the connections.
func (c *Client) Close() { c.http.CloseIdleConnections() }

// Connect asks the catalog for its paths, unless it has told them.
func (c *Client) Connect(ctx context.Context) error {
	if c.routes.Load() != nil {
		return nil
	}
	address := c.config.URI + "/v1/config"
	if c.config.Warehouse != "" {
		address += "?warehouse=" + escape(c.config.Warehouse)
	}
	var answer struct{ Defaults, Overrides map[string]string }
	if err := c.send(ctx, http.MethodGet, address, nil, &answer); err != nil {
		if answer, ok := errors.AsType[*answerError](err); ok && answer.status == http.StatusNotFound {
			// The error must not pass for that of a missing table.
			err = sink.Refuse(nil, "", fmt.Errorf("%s; check catalog.uri and catalog.warehouse", err.Error()))
		}
		return err
	}
	told := func(key string) string { return cmp.Or(answer.Overrides[key], answer.Defaults[key]) }
	found := &routes{base: c.config.URI + "/v1", levelSeparator: cmp.Or(told("namespace-separator"), "%1F")}
	if prefix := strings.Trim(cmp.Or(answer.Overrides["prefix"], c.config.Prefix, answer.Defaults["prefix"]), "/"); prefix != "" {
		found.base += "/" + prefix
	}
	c.routes.Store(found)
	return nil
}

// escape leaves no character that a server may read in two ways, such as a plus.
func escape(text string) string { return strings.ReplaceAll(url.QueryEscape(text), "+", "%20") }

// call sends a request about a namespace, or with "" about all.
func (c *Client) call(ctx context.Context, method, namespace, rest string, body, answer any) error {
	if err := c.Connect(ctx); err != nil {
		return err
	}
	known := c.routes.Load()
	address := known.base + "/namespaces"
	if namespace != "" {
		parts := levels(namespace)
		for i, part := range parts {
			parts[i] = escape(part)
		}
		address += "/" + strings.Join(parts, known.levelSeparator)
	}
	return c.send(ctx, method, address+rest, body, answer)
}

func (c *Client) send(ctx context.Context, method, address string, body, answer any) error {
	var payload []byte
	if body != nil {
		var err error
		if payload, err = json.Marshal(body); err != nil {
			return err
		}
	}
	request, err := http.NewRequestWithContext(ctx, method, address, bytes.NewReader(payload))
	if err != nil {
		return c.unreachable(err)
	}
	request.Header.Set("Content-Type", "application/json")
	for name, value := range c.config.Headers {
		request.Header.Set(name, value)
	}
	if err := c.signIn(request, payload); err != nil {
		return err
	}
	response, err := c.http.Do(request)
	if err != nil {
		return c.unreachable(err)
	}
	defer response.Body.Close()
	text, err := io.ReadAll(response.Body)
	if err != nil {
		return c.unreachable(err)
	}
	if response.StatusCode >= http.StatusMultipleChoices {
		return c.explain(response.StatusCode, text)
	}
	if answer == nil {
		return nil
	}
	if err := json.Unmarshal(text, answer); err != nil {
		return sink.Refuse(nil, "", fmt.Errorf("%s does not answer as an Iceberg REST catalog does (%w); check catalog.uri", c.config.URI, c.config.Secrets.HideIn(err)))
	}
	return nil
}

// callForTable is call for the requests that a table's metadata answers.
func (c *Client) callForTable(ctx context.Context, method, namespace, rest string, body any) (*Metadata, error) {
	var answer struct{ Metadata *Metadata }
	if err := c.call(ctx, method, namespace, rest, body, &answer); err != nil {
		return nil, err
	}
	if answer.Metadata == nil || answer.Metadata.Schema() == nil {
		return nil, sink.Refuse(nil, "", errors.New("the catalog's answer lacks the table's schema, which a table of Iceberg's format version 2 has"))
	}
	return answer.Metadata, nil
}

// Load returns nil for a table that does not exist.
func (c *Client) Load(ctx context.Context, name Name) (*Metadata, error) {
	metadata, err := c.callForTable(ctx, http.MethodGet, name.Namespace, "/tables/"+escape(name.Table), nil)
	if errors.Is(err, ErrNotFound) {
		return nil, nil
	}
	return metadata, err
}

// List returns the tables of a namespace, and none if that does not exist.
func (c *Client) List(ctx context.Context, namespace string) (names []Name, _ error) {
	for query := ""; ; {
		var page struct {
			Identifiers []struct{ Name string }
			Next        string `json:"next-page-token"`
		}
		err := c.call(ctx, http.MethodGet, namespace, "/tables"+query, nil, &page)
		if errors.Is(err, ErrNotFound) && query == "" {
			return nil, nil
		}
		if err != nil {
			return nil, err
		}
		for _, each := range page.Identifiers {
			names = append(names, Name{namespace, each.Name})
		}
		if page.Next == "" {
			return names, nil
		}
		query = "?pageToken=" + escape(page.Next)
	}
}

// Create makes a table, and its namespace if that is missing. With no location the catalog chooses one.
func (c *Client) Create(ctx context.Context, name Name, location string, schema *iceberg.Schema, properties map[string]string) (*Metadata, error) {
	if err := c.ensureNamespace(ctx, name.Namespace); err != nil {
		return nil, err
	}
	request := object{"name": name.Table, "schema": schema, "properties": properties, "stage-create": false}
	if location != "" {
		request["location"] = location
	}
	return c.callForTable(ctx, http.MethodPost, name.Namespace, "/tables", request)
}

// ensureNamespace looks first, since a login may be allowed to use a namespace and not to make one.
func (c *Client) ensureNamespace(ctx context.Context, namespace string) error {
	if err := c.call(ctx, http.MethodGet, namespace, "", nil, nil); !errors.Is(err, ErrNotFound) {
		return err
	}
	if dot := strings.LastIndexByte(namespace, '.'); dot >= 0 {
		if err := c.ensureNamespace(ctx, namespace[:dot]); err != nil {
			return err
		}
	}
	err := c.call(ctx, http.MethodPost, "", "", object{"namespace": levels(namespace), "properties": object{}}, nil)
	if errors.Is(err, ErrConflict) {
		return nil
	}
	return err
}

// Commit returns the new metadata. After any error but ErrConflict, the commit may still have happened.
func (c *Client) Commit(ctx context.Context, name Name, commit Commit) (*Metadata, error) {
	return c.callForTable(ctx, http.MethodPost, name.Namespace, "/tables/"+escape(name.Table), object{
		"identifier":   object{"namespace": levels(name.Namespace), "name": name.Table},
		"requirements": commit.requirements(),
		"updates":      commit.updates(),
	})
}
