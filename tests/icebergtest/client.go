package icebergtest

import (
	"cmp"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"net/url"
	"os"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"github.com/tidwall/gjson"
)

// Client fails the test on any error.
type Client struct {
	// URI is the catalog's, without /v1.
	URI string
	// ReadFile returns the file at a location. At first it reads only local ones.
	ReadFile func(location string) []byte

	t    testing.TB
	base string
}

// Start serves a Catalog whose tables are in a new local folder, for as long as the test lasts.
func Start(t testing.TB) *Client {
	server := httptest.NewServer(NewCatalog("file://" + t.TempDir()))
	t.Cleanup(server.Close)
	return Connect(t, server.URL, "")
}

// Connect returns a client of a catalog that asks for no sign-in. The prefix is "" if the catalog tells it.
func Connect(t testing.TB, uri, prefix string) *Client {
	c := &Client{URI: uri, t: t, base: uri + "/v1"}
	c.ReadFile = func(location string) []byte {
		body, err := os.ReadFile(LocalPath(location))
		require.NoError(t, err)
		return body
	}
	if prefix = cmp.Or(prefix, c.Call(http.MethodGet, "/config", "").Get("overrides.prefix").Str); prefix != "" {
		c.base += "/" + prefix
	}
	return c
}

// LocalPath returns the path of a local location.
func LocalPath(location string) string { return strings.TrimPrefix(location, "file://") }

// Call sends a request below the catalog's prefix. Its answer does not exist if that is a 404.
func (c *Client) Call(method, path, body string) gjson.Result {
	c.t.Helper()
	status, answer := c.send(method, path, body)
	if status == http.StatusNotFound && method == http.MethodGet {
		return gjson.Result{}
	}
	require.Less(c.t, status, 300, "%s %s: %s", method, path, answer)
	return gjson.ParseBytes(answer)
}

func (c *Client) send(method, path, body string) (status int, answer []byte) {
	c.t.Helper()
	request, err := http.NewRequestWithContext(c.t.Context(), method, c.base+path, strings.NewReader(body))
	require.NoError(c.t, err)
	request.Header.Set("Content-Type", "application/json")
	response, err := http.DefaultClient.Do(request)
	require.NoError(c.t, err)
	defer response.Body.Close()
	answer, err = io.ReadAll(response.Body)
	require.NoError(c.t, err)
	return response.StatusCode, answer
}

// Table is a table that need not exist.
type Table struct {
	client *Client
	t      testing.TB
	path   string
}

// Table takes a namespace with dots between its levels.
func (c *Client) Table(namespace, name string) Table {
	return Table{c, c.t, "/namespaces/" + url.PathEscape(strings.ReplaceAll(namespace, ".", "\x1f")) + "/tables/" + url.PathEscape(name)}
}

// Names returns the tables of a namespace.
func (c *Client) Names(namespace string) (names []string) {
	for query := ""; ; {
		page := c.Call(http.MethodGet, "/namespaces/"+namespace+"/tables"+query, "")
		for _, name := range page.Get("identifiers.#.name").Array() {
			names = append(names, name.Str)
		}
		if page.Get("next-page-token").Str == "" {
			return names
		}
		query = "?pageToken=" + url.QueryEscape(page.Get("next-page-token").Str)
	}
}

// Metadata does not exist if the table does not.
func (t Table) Metadata() gjson.Result {
	return t.client.Call(http.MethodGet, t.path, "").Get("metadata")
}

// Head returns the ID of the current snapshot.
func (t Table) Head() int64 { return t.Metadata().Get("current-snapshot-id").Int() }

// Receipt returns the last that the output has stored.
func (t Table) Receipt() gjson.Result {
	return gjson.Get(t.Metadata().Get(`properties.cdc\.receipt`).Str, "note")
}

func snapshotIn(metadata gjson.Result, id int64) gjson.Result {
	id = cmp.Or(id, metadata.Get("current-snapshot-id").Int())
	for _, snapshot := range metadata.Get("snapshots").Array() {
		if snapshot.Get("snapshot-id").Int() == id {
			return snapshot
		}
	}
	return gjson.Result{}
}

// Summary returns that of the current snapshot.
func (t Table) Summary() gjson.Result { return snapshotIn(t.Metadata(), 0).Get("summary") }

func fieldsIn(metadata gjson.Result) []gjson.Result {
	return metadata.Get(fmt.Sprintf("schemas.#(schema-id==%d).fields", metadata.Get("current-schema-id").Int())).Array()
}

// Columns returns "id name type" for each.
func (t Table) Columns() (columns []string) {
	for _, field := range fieldsIn(t.Metadata()) {
		columns = append(columns, fmt.Sprint(field.Get("id"), " ", field.Get("name"), " ", strings.ReplaceAll(field.Get("type").Str, " ", "")))
	}
	return columns
}

// Update commits the JSON of some updates.
func (t Table) Update(updates ...string) {
	t.t.Helper()
	t.client.Call(http.MethodPost, t.path, commitOf(updates))
}

func commitOf(updates []string) string {
	return `{"requirements":[],"updates":[` + strings.Join(updates, ",") + `]}`
}

// SetProperty is ALTER TABLE … SET TBLPROPERTIES.
func (t Table) SetProperty(name, value string) {
	t.Update(fmt.Sprintf(`{"action":"set-properties","updates":{%q:%q}}`, name, value))
}

func setRef(name, kind string, id int64) string {
	return fmt.Sprintf(`{"action":"set-snapshot-ref","ref-name":%q,"type":%q,"snapshot-id":%d}`, name, kind, id)
}

// RollBack makes an earlier snapshot the current one.
func (t Table) RollBack(id int64) { t.Update(setRef("main", "branch", id)) }

// Tag names the current snapshot.
func (t Table) Tag(name string) { t.Update(setRef(name, "tag", t.Head())) }

// ExpireAll removes every snapshot but the current one, and no files.
func (t Table) ExpireAll() {
	metadata := t.Metadata()
	ids := []json.RawMessage{}
	for _, id := range metadata.Get("snapshots.#.snapshot-id").Array() {
		if id.Int() != metadata.Get("current-snapshot-id").Int() {
			ids = append(ids, json.RawMessage(id.Raw))
		}
	}
	list, err := json.Marshal(ids)
	require.NoError(t.t, err)
	t.Update(fmt.Sprintf(`{"action":"remove-snapshots","snapshot-ids":%s}`, list))
}

// Drop removes the table from the catalog.
func (t Table) Drop() { t.client.Call(http.MethodDelete, t.path, "") }
