package lake

import (
	"context"
	"encoding/json"
	"strconv"

	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/iceberg/internal/catalog"
)

// A note is the caller's JSON about a commit. It is in the snapshot's summary, so that a rollback takes it along,
// and also in a property, since someone else may compact the table and then expire every snapshot that has one.
const (
	noteKey = "cdc.receipt"
	// replacedKey has the sequence number of the last commit that gave a column a new field id.
	// A rollback leaves the schema as it is, so in an older snapshot that column reads as NULL.
	replacedKey = "cdc.columns-replaced-at"

	totalDataFiles = "total-data-files"
)

// lastNote is the property.
type lastNote struct {
	Snapshot int64           `json:"snapshot,string"`
	Sequence int64           `json:"sequence"`
	HasRows  bool            `json:"has_rows"`
	Note     json.RawMessage `json:"note"`
	witness
}

func noteOf(snapshot *catalog.Snapshot) lastNote {
	return lastNote{snapshot.ID, snapshot.SequenceNumber, snapshot.Summary[totalDataFiles] != "0", json.RawMessage(snapshot.Summary[noteKey]), witnessIn(snapshot.Summary)}
}

func (n lastNote) property() map[string]string {
	text, _ := json.Marshal(n) // the note is JSON
	return map[string]string{noteKey: string(text)}
}

// findNote returns the zero value if the table's rows have come of no commit with a note.
func (t *Table) findNote() lastNote {
	last, isProven := t.traceNote()
	if isProven {
		return last
	}
	if agrees, known := t.verdict(); known && !agrees {
		return lastNote{}
	}
	return last
}

// traceNote is findNote by the snapshots alone. They prove nothing if those that followed the note have expired, since any may have been a rollback.
func (t *Table) traceNote() (last lastNote, isProven bool) {
	if !t.HasCommits() {
		return lastNote{}, true
	}
	if json.Unmarshal([]byte(t.Property(noteKey)), &last) != nil {
		last = lastNote{}
	}
	line := t.metadata.Ancestry(t.metadata.CurrentSnapshotID)
	for _, snapshot := range line {
		if snapshot.ID == last.Snapshot {
			return last, true
		}
		if snapshot.Summary[noteKey] != "" {
			return noteOf(snapshot), true
		}
	}
	oldest := line[len(line)-1]
	if last.Note == nil || oldest.ParentID == nil || oldest.SequenceNumber <= last.Sequence {
		return lastNote{}, true
	}
	if *oldest.ParentID == last.Snapshot {
		return last, true
	}
	// No commit lies between the two, so this one's parent is older than the note.
	if oldest.SequenceNumber == last.Sequence+1 {
		return lastNote{}, true
	}
	return last, false
}

// Note returns that of the last commit which the table's rows have come of, or nil. Emptied tells that someone has since removed all rows.
func (t *Table) Note() (note []byte, emptied bool) {
	found := t.findNote()
	replacedAt, _ := strconv.ParseInt(t.Property(replacedKey), 10, 64) // 0 if it is not set
	if found.Note == nil || found.Sequence < replacedAt {
		return nil, false
	}
	return found.Note, found.HasRows && t.metadata.Current().Summary[totalDataFiles] == "0"
}

// Amend replaces the Note, without a new snapshot.
func (t *Table) Amend(ctx context.Context, note []byte) error {
	amended := t.findNote()
	amended.Note = note
	return t.commit(ctx, catalog.Commit{Set: amended.property()})
}
