package lake

import (
	"context"
	"encoding/json"
	"errors"
	"io/fs"
	"path"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/apache/iceberg-go"

	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/iceberg/internal/catalog"
)

// cleanupKey is the property that holds a cleanup.
const cleanupKey = "cdc.cleanup"

// cleanup is a snapshot that was current at some time. Once TimeTravel has passed since then, no query may need an older one,
// also where MaxSnapshots has expired that early. So a file that was written up to then can go unless this snapshot or a kept one has it.
// That takes in the files of commits that failed, and spares those of a commit under way, whose sequence number is higher.
type cleanup struct {
	At           time.Time `json:"at"`
	Sequence     int64     `json:"sequence"`
	ManifestList string    `json:"manifest_list"`
	Done         bool      `json:"done"`
}

// NeedsUpkeep reports whether Tidy would do anything to the table as it was last seen.
func (t *Table) NeedsUpkeep(pace Pace, now time.Time) bool {
	if !t.HasCommits() {
		return false
	}
	_, cleans := t.dueCleanup(now)
	return t.needsCompaction(pace) || len(t.expired(now)) >= pace.slack || cleans
}

// Tidy does one round of upkeep on a table that has a Note: it compacts one group of files, expires snapshots and removes files.
func (t *Table) Tidy(ctx context.Context, pace Pace, now time.Time) error {
	note, _ := t.Note()
	if note == nil {
		return nil
	}
	if err := t.compact(ctx, pace, note); err != nil {
		return err
	}
	expired := t.expired(now)
	last, cleans := t.dueCleanup(now)
	if len(expired) < pace.slack && !cleans {
		return nil
	}
	if len(expired) > 0 {
		if err := t.commit(ctx, catalog.Commit{Expire: expired}); err != nil {
			return err
		}
	}
	// After a restart the stored index is trusted only if the table can show that it has come of that state.
	if t.index != nil && !t.metadata.DescendsFrom(t.index.Snapshot) {
		if err := t.KeepIndex(); err != nil {
			return err
		}
	}
	if !cleans {
		return nil
	}
	return t.clean(ctx, last, now)
}

// collects reports whether the table's owner lets files be removed. Iceberg's own tools turn that off where tables share files.
func (t *Table) collects() bool { return !strings.EqualFold(t.Property("gc.enabled"), "false") }

// expired returns the snapshots that are no longer kept. Those of tags and other branches stay, and so do those that another writer has staged.
func (t *Table) expired(now time.Time) (ids []int64) {
	m := t.metadata
	if !t.collects() {
		return nil
	}
	pinned := map[int64]bool{}
	for name, ref := range m.Refs {
		pinned[ref.SnapshotID] = true
		if name != catalog.MainBranch && ref.Type == "branch" {
			for _, s := range m.Ancestry(ref.SnapshotID) {
				pinned[s.ID] = true
			}
		}
	}
	oldest := now.Add(-t.lake.TimeTravel).UnixMilli()
	line := m.Ancestry(m.CurrentSnapshotID)
	noted := t.findNote().Sequence
	for i, s := range line {
		// A snapshot is the table's state until the next one.
		due := i > 0 && (line[i-1].Millis < oldest || i >= t.lake.MaxSnapshots)
		// The note's snapshot and others' later ones show that the table was not rolled back.
		if due && s.SequenceNumber < noted && !pinned[s.ID] {
			ids = append(ids, s.ID)
		}
		pinned[s.ID] = true
	}
	// These were rolled back, or have lost their tag.
	for _, s := range m.Snapshots {
		if !pinned[s.ID] && s.Summary[noteKey] != "" && s.Millis < oldest {
			ids = append(ids, s.ID)
		}
	}
	return ids
}

func (t *Table) dueCleanup(now time.Time) (last cleanup, due bool) {
	if json.Unmarshal([]byte(t.Property(cleanupKey)), &last) != nil {
		last = cleanup{Done: true}
	}
	switch {
	case !t.collects() || !t.HasCommits():
		return last, false
	case last.Done:
		return last, t.metadata.Current().SequenceNumber != last.Sequence
	}
	return last, now.Sub(last.At) > t.lake.TimeTravel
}

// clean carries out the last cleanup, and notes the next.
func (t *Table) clean(ctx context.Context, last cleanup, now time.Time) error {
	var failure error
	if !last.Done {
		failure = t.removeUnused(ctx, last)
	}
	// After a failure the next one makes up for it. Trying again at every commit would not help a login that may not list the bucket.
	current := t.metadata.Current()
	next := cleanup{At: now.UTC(), Sequence: current.SequenceNumber, ManifestList: current.ManifestList}
	next.Done = failure == nil && !last.Done && last.Sequence == next.Sequence
	text, _ := json.Marshal(next) // the time is of this millennium
	return errors.Join(failure, t.commit(ctx, catalog.Commit{Set: map[string]string{cleanupKey: string(text)}}))
}

func (t *Table) removeUnused(ctx context.Context, due cleanup) error {
	candidates := map[string]string{}
	for _, folder := range []string{t.folder(dataFolder), t.folder(metadataFolder)} {
		names, err := t.lake.Storage.List(ctx, folder)
		if err != nil {
			return err
		}
		for _, name := range names {
			if sequence, isOwn := t.sequenceOf(name); isOwn && sequence <= due.Sequence {
				candidates[name] = folder + "/" + name
			}
		}
	}
	var keeping sync.Mutex
	keep := func(location string) {
		keeping.Lock()
		defer keeping.Unlock()
		delete(candidates, path.Base(location))
	}
	var lists []string
	for _, s := range t.metadata.Snapshots {
		lists = append(lists, s.ManifestList)
	}
	if err := t.walk(ctx, lists, keep); err != nil {
		return err
	}
	if !slices.Contains(lists, due.ManifestList) {
		// If it is missing, someone else has expired that snapshot and removed its files.
		if err := t.walk(ctx, []string{due.ManifestList}, keep); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
	}
	var unused []string
	for _, location := range candidates {
		unused = append(unused, location)
	}
	return inParallel(ctx, len(unused), parallelRequests, func(ctx context.Context, i int) error { return t.lake.Storage.Remove(ctx, unused[i]) })
}

// walk visits the lists, their manifests and the files that those have, from several goroutines.
func (t *Table) walk(ctx context.Context, lists []string, visit func(location string)) error {
	listed := make([][]iceberg.ManifestFile, len(lists))
	err := inParallel(ctx, len(lists), parallelRequests, func(ctx context.Context, i int) (err error) {
		visit(lists[i])
		listed[i], err = t.readManifestList(ctx, lists[i])
		return err
	})
	if err != nil {
		return err
	}
	manifests := slices.Concat(listed...)
	slices.SortFunc(manifests, func(a, b iceberg.ManifestFile) int { return strings.Compare(a.FilePath(), b.FilePath()) })
	manifests = slices.CompactFunc(manifests, func(a, b iceberg.ManifestFile) bool { return a.FilePath() == b.FilePath() })
	return inParallel(ctx, len(manifests), parallelRequests, func(ctx context.Context, i int) error {
		visit(manifests[i].FilePath())
		entries, err := t.readManifest(ctx, manifests[i])
		for _, entry := range entries {
			visit(entry.DataFile().FilePath())
		}
		return err
	})
}
