// Package icebergtest has a small Iceberg REST catalog, and a client that reads and disturbs the tables of any such catalog.
// It shares no code with the output but the library that reads manifests.
package icebergtest

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/google/uuid"
	"github.com/tidwall/gjson"
)

// Warehouse is the one that a Catalog has.
const Warehouse = "tests"

// Catalog is an http.Handler that keeps its tables' metadata in memory. An update or a requirement that it does not know is an error.
type Catalog struct {
	http.ServeMux
	// location is the folder of tables that name none. If it is "" they must, as with Glue.
	location string

	// mu guards namespaces.
	mu         sync.Mutex
	namespaces map[string]map[string]*metadata
}

type metadata struct {
	FormatVersion      int                        `json:"format-version"`
	UUID               string                     `json:"table-uuid"`
	Location           string                     `json:"location"`
	LastSequenceNumber int64                      `json:"last-sequence-number"`
	LastUpdated        int64                      `json:"last-updated-ms"`
	LastColumnID       int64                      `json:"last-column-id"`
	CurrentSchemaID    int64                      `json:"current-schema-id"`
	Schemas            []json.RawMessage          `json:"schemas"`
	DefaultSpecID      int                        `json:"default-spec-id"`
	Specs              []json.RawMessage          `json:"partition-specs"`
	Properties         map[string]string          `json:"properties"`
	CurrentSnapshotID  int64                      `json:"current-snapshot-id"`
	Snapshots          []json.RawMessage          `json:"snapshots"`
	Refs               map[string]json.RawMessage `json:"refs"`
}

// failure is an answer other than 200.
type failure struct {
	status  int
	message string
}

func (f failure) Error() string { return f.message }

func fail(status int, format string, arguments ...any) error {
	return failure{status, fmt.Sprintf(format, arguments...)}
}

// NewCatalog returns an empty catalog, which serves under /v1.
func NewCatalog(location string) *Catalog {
	c := &Catalog{location: location, namespaces: map[string]map[string]*metadata{}}
	const namespaces = "/v1/catalogs/" + Warehouse + "/namespaces"
	c.handle("GET /v1/config", c.config)
	c.handle("POST "+namespaces, c.createNamespace)
	c.handle("GET "+namespaces+"/{namespace}", func(*http.Request, gjson.Result) (any, error) { return struct{}{}, nil })
	c.handle("GET "+namespaces+"/{namespace}/tables", c.list)
	c.handle("POST "+namespaces+"/{namespace}/tables", c.create)
	c.handle("GET "+namespaces+"/{namespace}/tables/{table}", func(r *http.Request, _ gjson.Result) (any, error) { return loaded(c.tableOf(r)), nil })
	c.handle("POST "+namespaces+"/{namespace}/tables/{table}", c.commit)
	c.handle("DELETE "+namespaces+"/{namespace}/tables/{table}", func(r *http.Request, _ gjson.Result) (any, error) {
		delete(c.namespaces[r.PathValue("namespace")], r.PathValue("table"))
		return struct{}{}, nil
	})
	return c
}

func (c *Catalog) tableOf(r *http.Request) *metadata {
	return c.namespaces[r.PathValue("namespace")][r.PathValue("table")]
}

func loaded(m *metadata) any { return map[string]*metadata{"metadata": m} }

func (c *Catalog) handle(pattern string, serve func(*http.Request, gjson.Result) (any, error)) {
	locked := func(r *http.Request, body []byte) (any, error) {
		c.mu.Lock()
		defer c.mu.Unlock()
		switch namespace := r.PathValue("namespace"); {
		case namespace != "" && c.namespaces[namespace] == nil:
			return nil, fail(http.StatusNotFound, "no such namespace")
		case r.PathValue("table") != "" && c.tableOf(r) == nil:
			return nil, fail(http.StatusNotFound, "no such table")
		}
		return serve(r, gjson.ParseBytes(body))
	}
	c.HandleFunc(pattern, func(w http.ResponseWriter, r *http.Request) {
		body, err := io.ReadAll(r.Body)
		if err != nil {
			return // the client has gone
		}
		answer, err := locked(r, body)
		if refusal, failed := errors.AsType[failure](err); failed {
			Refuse(w, refusal.status, refusal.message)
			return
		}
		_ = json.NewEncoder(w).Encode(answer) // the client may have gone
	})
}

// Refuse answers with an error as the protocol has it.
func Refuse(w http.ResponseWriter, status int, message string) {
	w.WriteHeader(status)
	_ = json.NewEncoder(w).Encode(map[string]any{"error": map[string]any{"message": message, "code": status}}) // the client may have gone
}

func (c *Catalog) config(r *http.Request, _ gjson.Result) (any, error) {
	if asked := r.URL.Query().Get("warehouse"); asked != Warehouse && asked != "" {
		return nil, fail(http.StatusNotFound, "no such warehouse")
	}
	return map[string]map[string]string{"defaults": {}, "overrides": {"prefix": "catalogs/" + Warehouse}}, nil
}

func (c *Catalog) createNamespace(_ *http.Request, body gjson.Result) (any, error) {
	var levels []string
	for _, level := range body.Get("namespace").Array() {
		levels = append(levels, level.Str)
	}
	name := strings.Join(levels, "\x1f")
	switch {
	case c.namespaces[name] != nil:
		return nil, fail(http.StatusConflict, "the namespace exists")
	case len(levels) > 1 && c.namespaces[strings.Join(levels[:len(levels)-1], "\x1f")] == nil:
		return nil, fail(http.StatusNotFound, "no such parent")
	}
	c.namespaces[name] = map[string]*metadata{}
	return struct{}{}, nil
}

// list has short pages, so that a client must turn them.
func (c *Catalog) list(r *http.Request, _ gjson.Result) (any, error) {
	names := slices.Sorted(maps.Keys(c.namespaces[r.PathValue("namespace")]))
	from, _ := strconv.Atoi(r.URL.Query().Get("pageToken")) // 0 without one
	names = names[min(from, len(names)):]
	page := map[string]any{}
	if len(names) > 2 {
		names, page["next-page-token"] = names[:2], strconv.Itoa(from+2)
	}
	identifiers := []map[string]string{}
	for _, name := range names {
		identifiers = append(identifiers, map[string]string{"name": name})
	}
	page["identifiers"] = identifiers
	return page, nil
}

func (c *Catalog) create(r *http.Request, body gjson.Result) (any, error) {
	tables, name := c.namespaces[r.PathValue("namespace")], body.Get("name").Str
	switch {
	case tables[name] != nil:
		return nil, fail(http.StatusConflict, "the table exists")
	case c.location == "" && body.Get("location").Str == "":
		return nil, fail(http.StatusBadRequest, "Location information cannot be null while creating an iceberg table")
	}
	m := &metadata{
		FormatVersion: 2, UUID: uuid.NewString(), LastUpdated: time.Now().UnixMilli(), CurrentSnapshotID: -1,
		Specs:      []json.RawMessage{json.RawMessage(cmp.Or(body.Get("partition-spec").Raw, `{"spec-id":0,"fields":[]}`))},
		Properties: map[string]string{}, Refs: map[string]json.RawMessage{},
	}
	m.Location = cmp.Or(body.Get("location").Str, c.location+"/"+m.UUID)
	m.addSchema(body.Get("schema"))
	for key, value := range body.Get("properties").Map() {
		m.Properties[key] = value.Str
	}
	if version := body.Get("properties.format-version"); version.Exists() {
		m.FormatVersion = int(version.Int())
	}
	tables[name] = m
	return loaded(m), nil
}

func (m *metadata) addSchema(schema gjson.Result) {
	m.Schemas = append(m.Schemas, json.RawMessage(schema.Raw))
	for _, id := range schema.Get("fields.#.id").Array() {
		m.LastColumnID = max(m.LastColumnID, id.Int())
	}
}

// commit changes a copy, since an answer may still be on its way with the old metadata.
func (c *Catalog) commit(r *http.Request, body gjson.Result) (any, error) {
	m := *c.tableOf(r)
	m.Schemas, m.Snapshots, m.Properties, m.Refs = slices.Clone(m.Schemas), slices.Clone(m.Snapshots), maps.Clone(m.Properties), maps.Clone(m.Refs)
	for _, requirement := range body.Get("requirements").Array() {
		if err := m.check(requirement); err != nil {
			return nil, err
		}
	}
	for _, update := range body.Get("updates").Array() {
		if err := m.apply(update); err != nil {
			return nil, err
		}
	}
	m.LastUpdated = time.Now().UnixMilli()
	c.namespaces[r.PathValue("namespace")][r.PathValue("table")] = &m
	return loaded(&m), nil
}

func (m *metadata) check(requirement gjson.Result) error {
	var holds bool
	kind := requirement.Get("type").Str
	switch kind {
	case "assert-table-uuid":
		holds = requirement.Get("uuid").Str == m.UUID
	case "assert-ref-snapshot-id":
		holds = requirement.Get("snapshot-id").Int() == idOf(m.Refs[requirement.Get("ref").Str])
	case "assert-current-schema-id":
		holds = requirement.Get("current-schema-id").Int() == m.CurrentSchemaID
	case "assert-last-assigned-field-id":
		holds = requirement.Get("last-assigned-field-id").Int() == m.LastColumnID
	default:
		return fail(http.StatusBadRequest, "the requirement %q is not modelled", kind)
	}
	if !holds {
		return fail(http.StatusConflict, "%s does not hold", kind)
	}
	return nil
}

func idOf(snapshot json.RawMessage) int64 { return gjson.GetBytes(snapshot, "snapshot-id").Int() }

func (m *metadata) apply(update gjson.Result) error {
	switch action := update.Get("action").Str; action {
	case "add-schema":
		m.addSchema(update.Get("schema"))
	case "set-current-schema":
		if m.CurrentSchemaID = update.Get("schema-id").Int(); m.CurrentSchemaID == -1 {
			m.CurrentSchemaID = gjson.GetBytes(m.Schemas[len(m.Schemas)-1], "schema-id").Int()
		}
	case "add-snapshot":
		sequence := update.Get("snapshot.sequence-number").Int()
		if sequence <= m.LastSequenceNumber {
			return fail(http.StatusConflict, "the sequence number is used")
		}
		m.Snapshots, m.LastSequenceNumber = append(m.Snapshots, json.RawMessage(update.Get("snapshot").Raw)), sequence
	case "set-snapshot-ref":
		name, id := update.Get("ref-name").Str, update.Get("snapshot-id").Int()
		if !slices.ContainsFunc(m.Snapshots, func(s json.RawMessage) bool { return idOf(s) == id }) {
			return fail(http.StatusBadRequest, "no such snapshot")
		}
		if m.Refs[name] = json.RawMessage(update.Raw); name == "main" {
			m.CurrentSnapshotID = id
		}
	case "remove-snapshots":
		for _, id := range update.Get("snapshot-ids").Array() {
			m.Snapshots = slices.DeleteFunc(m.Snapshots, func(s json.RawMessage) bool { return idOf(s) == id.Int() })
			maps.DeleteFunc(m.Refs, func(_ string, ref json.RawMessage) bool { return idOf(ref) == id.Int() })
		}
	case "set-properties":
		for key, value := range update.Get("updates").Map() {
			m.Properties[key] = value.Str
		}
	case "remove-properties":
		for _, key := range update.Get("removals").Array() {
			delete(m.Properties, key.Str)
		}
	default:
		return fail(http.StatusBadRequest, "the update %q is not modelled", action)
	}
	return nil
}
