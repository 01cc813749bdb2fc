package catalog

import (
	"encoding/json"
	"slices"
	"strings"

	"github.com/apache/iceberg-go"
)

// Name is a table's name in the catalog.
type Name struct {
	// Namespace has a dot between its levels.
	Namespace, Table string
}

func (n Name) String() string { return n.Namespace + "." + n.Table }

func levels(namespace string) []string { return strings.Split(namespace, ".") }

// Metadata is the part of a table's metadata that a writer needs.
type Metadata struct {
	FormatVersion      int               `json:"format-version"`
	UUID               string            `json:"table-uuid"`
	Location           string            `json:"location"`
	LastSequenceNumber int64             `json:"last-sequence-number"`
	LastUpdatedMillis  int64             `json:"last-updated-ms"`
	LastColumnID       int               `json:"last-column-id"`
	CurrentSchemaID    int               `json:"current-schema-id"`
	Schemas            []*iceberg.Schema `json:"schemas"`
	DefaultSpecID      int               `json:"default-spec-id"`
	Specs              []Spec            `json:"partition-specs"`
	Properties         map[string]string `json:"properties"`
	CurrentSnapshotID  int64             `json:"current-snapshot-id"`
	Snapshots          []*Snapshot       `json:"snapshots"`
	Refs               map[string]Ref    `json:"refs"`
}

// Spec is a way to partition a table.
type Spec struct {
	ID     int               `json:"spec-id"`
	Fields []json.RawMessage `json:"fields"`
}

// Snapshot is one state of a table.
type Snapshot struct {
	ID             int64             `json:"snapshot-id"`
	ParentID       *int64            `json:"parent-snapshot-id,omitempty"`
	SequenceNumber int64             `json:"sequence-number"`
	Millis         int64             `json:"timestamp-ms"`
	ManifestList   string            `json:"manifest-list"`
	Summary        map[string]string `json:"summary"`
	SchemaID       int               `json:"schema-id"`
}

// Ref is a branch or a tag.
type Ref struct {
	SnapshotID int64  `json:"snapshot-id"`
	Type       string `json:"type"`
	// The rest is a user's, and a commit that left it out would clear it.
	MaxRefAge      *int64 `json:"max-ref-age-ms,omitempty"`
	MaxSnapshotAge *int64 `json:"max-snapshot-age-ms,omitempty"`
	MinSnapshots   *int64 `json:"min-snapshots-to-keep,omitempty"`
}

// MainBranch is the one that readers see.
const MainBranch = "main"

// Schema returns the current one, or nil if the metadata lacks it.
func (m *Metadata) Schema() *iceberg.Schema {
	if i := slices.IndexFunc(m.Schemas, func(s *iceberg.Schema) bool { return s.ID == m.CurrentSchemaID }); i >= 0 {
		return m.Schemas[i]
	}
	return nil
}

// Current returns nil for a table that has had no commit.
func (m *Metadata) Current() *Snapshot {
	if i := slices.IndexFunc(m.Snapshots, func(s *Snapshot) bool { return s.ID == m.CurrentSnapshotID }); i >= 0 {
		return m.Snapshots[i]
	}
	return nil
}

// Ancestry returns a snapshot and its ancestors, newest first, as far as they have not expired.
func (m *Metadata) Ancestry(id int64) (line []*Snapshot) {
	byID := make(map[int64]*Snapshot, len(m.Snapshots))
	for _, s := range m.Snapshots {
		byID[s.ID] = s
	}
	for s := byID[id]; s != nil; s = byID[*s.ParentID] {
		line = append(line, s)
		delete(byID, s.ID)
		if s.ParentID == nil {
			break
		}
	}
	return line
}

// DescendsFrom reports whether the current snapshot is known to be the given one, or to have come of it.
func (m *Metadata) DescendsFrom(id int64) bool {
	return slices.ContainsFunc(m.Ancestry(m.CurrentSnapshotID), func(s *Snapshot) bool {
		return s.ID == id || s.ParentID != nil && *s.ParentID == id
	})
}

// Commit is a change of a table's metadata. It is refused if the table's snapshot or schema is no longer that of Base.
type Commit struct {
	Base *Metadata
	// Schema becomes the current one, and Snapshot the head of the main branch. Each may be nil.
	Schema   *iceberg.Schema
	Snapshot *Snapshot
	Set      map[string]string
	Unset    []string
	Expire   []int64
}

// object is a requirement or an update, each kind of which has other members.
type object map[string]any

func (c Commit) requirements() []object {
	var head *int64
	if current := c.Base.Current(); current != nil {
		head = &current.ID
	}
	requirements := []object{
		{"type": "assert-table-uuid", "uuid": c.Base.UUID},
		{"type": "assert-ref-snapshot-id", "ref": MainBranch, "snapshot-id": head},
		{"type": "assert-current-schema-id", "current-schema-id": c.Base.CurrentSchemaID},
	}
	if c.Schema != nil {
		requirements = append(requirements, object{"type": "assert-last-assigned-field-id", "last-assigned-field-id": c.Base.LastColumnID})
	}
	return requirements
}

func (c Commit) updates() (updates []object) {
	if c.Schema != nil {
		const lastAdded = -1
		updates = append(updates,
			object{"action": "add-schema", "schema": c.Schema, "last-column-id": max(c.Base.LastColumnID, c.Schema.HighestFieldID())},
			object{"action": "set-current-schema", "schema-id": lastAdded})
	}
	if c.Snapshot != nil {
		main := object{"action": "set-snapshot-ref", "ref-name": MainBranch, "type": "branch", "snapshot-id": c.Snapshot.ID}
		ref := c.Base.Refs[MainBranch]
		for name, limit := range map[string]*int64{"max-ref-age-ms": ref.MaxRefAge, "max-snapshot-age-ms": ref.MaxSnapshotAge, "min-snapshots-to-keep": ref.MinSnapshots} {
			if limit != nil {
				main[name] = *limit
			}
		}
		updates = append(updates, object{"action": "add-snapshot", "snapshot": c.Snapshot}, main)
	}
	if len(c.Set) > 0 {
		updates = append(updates, object{"action": "set-properties", "updates": c.Set})
	}
	if len(c.Unset) > 0 {
		updates = append(updates, object{"action": "remove-properties", "removals": c.Unset})
	}
	// Catalogs that are built on Iceberg's Java library before 1.9 take only one snapshot in each update.
	for _, id := range c.Expire {
		updates = append(updates, object{"action": "remove-snapshots", "snapshot-ids": []int64{id}})
	}
	return updates
}
