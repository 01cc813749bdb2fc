package lake

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"slices"
	"strconv"
	"time"

	"github.com/apache/iceberg-go"

	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/iceberg/internal/catalog"
)

// A manifest with fewer files than fullManifest is merged into the next one that is written, so a snapshot has at most one such for its data and one for its deletes.
const fullManifest, largestManifest = 64, 1024

// Commit stores the change with a note, which is JSON, and clears the properties that are named.
// It returns catalog.ErrConflict if someone else has committed since the table was read.
func (c *Change) Commit(ctx context.Context, note []byte, unset ...string) error {
	t := c.table
	newDeletes, err := c.settleDeletes(ctx)
	if err != nil {
		return err
	}
	snapshot := &catalog.Snapshot{
		ID: c.id, SequenceNumber: c.sequence, SchemaID: cmp.Or(c.schema, t.metadata.Schema()).ID,
		// A catalog refuses a snapshot that is older than the table's last change, which it has timed by its own clock.
		Millis:       max(time.Now().UnixMilli(), t.metadata.LastUpdatedMillis+1),
		ManifestList: t.newPath(metadataFolder, fmt.Sprintf("snap-%d-1-", c.id), c.sequence, ".avro"),
	}
	if parent := t.metadata.Current(); parent != nil {
		snapshot.ParentID = &parent.ID
	}
	next, err := c.writeManifests(snapshot)
	if err != nil {
		return err
	}
	if err := c.upload(ctx); err != nil {
		return err
	}
	snapshot.Summary = c.summary(next)
	snapshot.Summary[noteKey] = string(note)
	c.witness(next).addTo(snapshot.Summary)
	properties := noteOf(snapshot).property()
	if c.replacesColumn {
		properties[replacedKey] = strconv.FormatInt(c.sequence, 10)
	}
	unset = slices.DeleteFunc(unset, func(name string) bool { return t.Property(name) == "" })
	if err := t.commit(ctx, catalog.Commit{Schema: c.schema, Snapshot: snapshot, Set: properties, Unset: unset}); err != nil {
		return err
	}

	if newDeletes != nil {
		newDeletes.targets = c.removed.apply()
	}
	for f := range c.dropped {
		f.gone = true
	}
	if t.index != nil {
		t.index.follow(c, t.files, next)
	}
	t.files = next
	return nil
}

// settleDeletes drops the files that have no use left, and writes the deletes of the others.
func (c *Change) settleDeletes(ctx context.Context) (*file, error) {
	c.removed.sort()
	for target, rows := range c.removed {
		fresh := int64(0)
		for _, row := range rows {
			if !target.isDeleted(row) {
				fresh++
			}
		}
		if fresh == target.liveRows() {
			c.dropped[target] = true
		}
		if c.dropped[target] {
			delete(c.removed, target)
		}
	}
	for _, f := range c.table.files.deletes {
		if !c.hasTarget(f) {
			c.dropped[f] = true
		}
	}
	if len(c.removed) == 0 {
		return nil, nil
	}
	return c.writeDeletes(ctx, c.removed)
}

func (c *Change) hasTarget(f *file) bool {
	for target := range f.targets {
		if !target.gone && !c.dropped[target] {
			return true
		}
	}
	return false
}

func contentOf(f *file) iceberg.ManifestContent {
	if f.entry.DataFile().ContentType() == iceberg.EntryContentData {
		return iceberg.ManifestContentData
	}
	return iceberg.ManifestContentDeletes
}

// writeManifests writes those that change, and the snapshot's list of all.
func (c *Change) writeManifests(snapshot *catalog.Snapshot) (*files, error) {
	var manifests []manifest
	for _, content := range []iceberg.ManifestContent{iceberg.ManifestContentData, iceberg.ManifestContentDeletes} {
		kept, loose := c.sortManifests(content)
		manifests = append(manifests, kept...)
		for part := range slices.Chunk(loose, largestManifest) {
			written, err := c.writeManifest(content, part)
			if err != nil {
				return nil, err
			}
			manifests = append(manifests, written)
		}
	}
	listed := make([]iceberg.ManifestFile, len(manifests))
	for i, m := range manifests {
		listed[i] = m.listed
	}
	var body bytes.Buffer
	if err := iceberg.WriteManifestList(2, &body, c.id, snapshot.ParentID, &c.sequence, 0, listed); err != nil {
		return nil, fmt.Errorf("writing a list of manifests: %w", err)
	}
	// Only the written list has the sequence numbers of the new manifests, which the next list must repeat.
	listed, err := iceberg.ReadManifestList(bytes.NewReader(body.Bytes()))
	if err != nil {
		return nil, fmt.Errorf("reading a list of manifests back: %w", err)
	}
	for i := range manifests {
		manifests[i].listed = listed[i]
	}
	c.waiting = append(c.waiting, newBytes{snapshot.ManifestList, body.Bytes()})
	return newFiles(c.id, manifests), nil
}

// sortManifests returns the manifests that stay as they are, and the files that need a new one.
func (c *Change) sortManifests(content iceberg.ManifestContent) (kept []manifest, loose []*file) {
	added := slices.DeleteFunc(slices.Clone(c.added), func(f *file) bool { return contentOf(f) != content })
	isDropped := func(f *file) bool { return c.dropped[f] }
	old := slices.DeleteFunc(slices.Clone(c.table.files.manifests), func(m manifest) bool { return m.listed.ManifestContent() != content || len(m.files) == 0 })
	if len(added) == 0 && !slices.ContainsFunc(old, func(m manifest) bool { return slices.ContainsFunc(m.files, isDropped) }) {
		return old, nil
	}
	for _, m := range old {
		if len(m.files) < fullManifest || slices.ContainsFunc(m.files, isDropped) {
			loose = append(loose, m.files...)
		} else {
			kept = append(kept, m)
		}
	}
	return kept, append(loose, added...)
}

func (c *Change) writeManifest(content iceberg.ManifestContent, entries []*file) (written manifest, _ error) {
	var body bytes.Buffer
	w, err := iceberg.NewManifestWriter(2, &body, c.spec(), cmp.Or(c.schema, c.table.metadata.Schema()), c.id, iceberg.WithManifestWriterContent(content))
	if err != nil {
		return written, fmt.Errorf("writing a manifest: %w", err)
	}
	for _, f := range entries {
		write := w.Existing
		switch {
		case c.dropped[f]:
			write = w.Delete
		case f.entry.SnapshotID() == c.id:
			write = w.Add
		}
		if err := write(f.entry); err != nil {
			return written, fmt.Errorf("writing a manifest: %w", err)
		}
		if !c.dropped[f] {
			written.files = append(written.files, f)
		}
	}
	if err := w.Close(); err != nil {
		return written, fmt.Errorf("writing a manifest: %w", err)
	}
	path := c.table.newPath(metadataFolder, "", c.sequence, "-m0.avro")
	if written.listed, err = w.ToManifestFile(path, int64(body.Len())); err != nil {
		return written, fmt.Errorf("writing a manifest: %w", err)
	}
	c.waiting = append(c.waiting, newBytes{path, body.Bytes()})
	return written, nil
}

// tally counts files.
type tally struct{ dataFiles, rows, deleteFiles, deletes, size int64 }

func (t *tally) add(files ...*file) {
	for _, f := range files {
		t.size += f.size
		if contentOf(f) == iceberg.ManifestContentData {
			t.dataFiles, t.rows = t.dataFiles+1, t.rows+f.rows
		} else {
			t.deleteFiles, t.deletes = t.deleteFiles+1, t.deletes+f.rows
		}
	}
}

// summary names the operation, by which other writers tell whether the commit conflicts with theirs. Engines answer count(*) from its totals.
func (c *Change) summary(next *files) map[string]string {
	var added, dropped, total tally
	added.add(c.added...)
	for f := range c.dropped {
		dropped.add(f)
	}
	total.add(next.data...)
	total.add(next.deletes...)

	summary := map[string]string{"operation": "overwrite"}
	switch {
	case c.keepsRows:
		summary["operation"] = "replace"
	case added.deleteFiles == 0 && len(c.dropped) == 0:
		summary["operation"] = "append"
	case added.dataFiles == 0:
		summary["operation"] = "delete"
	}
	for name, n := range map[string]int64{
		totalDataFiles: total.dataFiles, "total-records": total.rows, "total-files-size": total.size,
		"total-delete-files": total.deleteFiles, "total-position-deletes": total.deletes, "total-equality-deletes": 0,
	} {
		summary[name] = strconv.FormatInt(n, 10)
	}
	for name, n := range map[string]int64{
		"added-data-files": added.dataFiles, "added-records": added.rows, "added-delete-files": added.deleteFiles, "added-position-deletes": added.deletes,
		"deleted-data-files": dropped.dataFiles, "deleted-records": dropped.rows, "removed-delete-files": dropped.deleteFiles,
	} {
		if n > 0 {
			summary[name] = strconv.FormatInt(n, 10)
		}
	}
	return summary
}
