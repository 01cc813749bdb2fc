package lake

import (
	"bytes"
	"context"
	"fmt"
	"math"
	"sync"

	"github.com/apache/iceberg-go"
	"golang.org/x/sync/errgroup"
)

// parallelRequests bounds the files of one table that are read, written or removed at once.
const parallelRequests = 8

// file is a data file or a delete file.
type file struct {
	entry      iceberg.ManifestEntry
	path       string
	rows, size int64
	// gone tells that a commit has taken the file out of the table.
	gone bool

	// deleted has a bit for each row of a data file. It is nil while deletedRows is 0.
	deleted     []uint64
	deletedRows int64

	// targets are the data files whose rows a delete file names.
	targets map[*file]bool
}

func newFile(entry iceberg.ManifestEntry) *file {
	about := entry.DataFile()
	return &file{entry: entry, path: about.FilePath(), rows: about.Count(), size: about.FileSizeBytes()}
}

func (f *file) isDeleted(row uint32) bool {
	return f.deleted != nil && f.deleted[row/64]&(1<<(row%64)) != 0
}

func (f *file) markDeleted(row uint32) {
	if f.deleted == nil {
		f.deleted = make([]uint64, (f.rows+63)/64)
	}
	if !f.isDeleted(row) {
		f.deleted[row/64] |= 1 << (row % 64)
		f.deletedRows++
	}
}

func (f *file) liveRows() int64 { return f.rows - f.deletedRows }

// liveSize estimates what a rewrite would leave.
func (f *file) liveSize() int64 {
	return int64(float64(f.size) * float64(f.liveRows()) / float64(max(f.rows, 1)))
}

// manifest has the files that it lists as in the table.
type manifest struct {
	listed iceberg.ManifestFile
	files  []*file
}

// files is one snapshot's content.
type files struct {
	// snapshot is 0 for a table without commits.
	snapshot      int64
	manifests     []manifest
	data, deletes []*file
}

func newFiles(snapshot int64, manifests []manifest) *files {
	all := &files{snapshot: snapshot, manifests: manifests}
	for _, m := range manifests {
		if m.listed.ManifestContent() == iceberg.ManifestContentData {
			all.data = append(all.data, m.files...)
		} else {
			all.deletes = append(all.deletes, m.files...)
		}
	}
	return all
}

func (all *files) dataByPath() map[string]*file {
	byPath := make(map[string]*file, len(all.data))
	for _, f := range all.data {
		byPath[f.path] = f
	}
	return byPath
}

func (all *files) liveRows() (rows int64) {
	for _, f := range all.data {
		rows += f.liveRows()
	}
	return rows
}

// Load reads which files the table has, unless it knows. It refuses those that this package cannot keep.
func (t *Table) Load(ctx context.Context) error {
	current := t.metadata.Current()
	if current == nil {
		if t.files == nil || t.files.snapshot != 0 {
			t.files = &files{}
		}
		return nil
	}
	if t.files != nil && t.files.snapshot == current.ID {
		return nil
	}
	t.files = nil
	listed, err := t.readManifestList(ctx, current.ManifestList)
	if err != nil {
		return err
	}
	manifests := make([]manifest, len(listed))
	err = inParallel(ctx, len(listed), parallelRequests, func(ctx context.Context, i int) error {
		entries, err := t.readManifest(ctx, listed[i])
		if err != nil {
			return err
		}
		manifests[i].listed = listed[i]
		for _, entry := range entries {
			if err := t.checkFile(listed[i], entry.DataFile()); err != nil {
				return err
			}
			manifests[i].files = append(manifests[i].files, newFile(entry))
		}
		return nil
	})
	if err != nil {
		return err
	}
	loaded := newFiles(current.ID, manifests)
	if err := t.applyDeletes(ctx, loaded); err != nil {
		return err
	}
	t.files = loaded
	return nil
}

func (t *Table) checkFile(in iceberg.ManifestFile, about iceberg.DataFile) error {
	const remedy = "rewrite its data files with the engine that wrote them, or drop the table"
	switch {
	case about.ContentType() == iceberg.EntryContentEqDeletes:
		return t.refuse("another writer has added equality deletes to it; %s", remedy)
	case about.FileFormat() != iceberg.ParquetFile:
		return t.refuse("it has files in %s, and the output reads only Parquet; %s", about.FileFormat(), remedy)
	case int(in.PartitionSpecID()) != t.metadata.DefaultSpecID:
		return t.refuse("it has files from a time when it was partitioned; %s", remedy)
	case about.Count() > math.MaxUint32:
		return t.refuse("its file %s has over 4 billion rows; %s", about.FilePath(), remedy)
	}
	return nil
}

func (t *Table) applyDeletes(ctx context.Context, all *files) error {
	byPath := all.dataByPath()
	var marking sync.Mutex
	return inParallel(ctx, len(all.deletes), parallelRequests, func(ctx context.Context, i int) error {
		named, err := t.readDeletes(ctx, all.deletes[i], byPath)
		marking.Lock()
		defer marking.Unlock()
		all.deletes[i].targets = named.apply()
		return err
	})
}

func (t *Table) readManifestList(ctx context.Context, path string) ([]iceberg.ManifestFile, error) {
	body, err := t.lake.Storage.Read(ctx, path)
	if err != nil {
		return nil, err
	}
	listed, err := iceberg.ReadManifestList(bytes.NewReader(body))
	return listed, t.unreadable(path, err)
}

// readManifest leaves out the entries of files that the snapshot removed.
func (t *Table) readManifest(ctx context.Context, listed iceberg.ManifestFile) ([]iceberg.ManifestEntry, error) {
	body, err := t.lake.Storage.Read(ctx, listed.FilePath())
	if err != nil {
		return nil, err
	}
	entries, err := iceberg.ReadManifest(listed, bytes.NewReader(body), true)
	return entries, t.unreadable(listed.FilePath(), err)
}

func (t *Table) unreadable(path string, err error) error {
	if err == nil {
		return nil
	}
	return t.refuse("its file %s cannot be read: %w; roll the table back to a snapshot without it, or drop the table", path, err)
}

// inParallel calls do for each number below count, and returns the first error.
func inParallel(ctx context.Context, count, limit int, do func(ctx context.Context, i int) error) error {
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(limit)
	for i := range count {
		group.Go(func() error {
			if err := ctx.Err(); err != nil {
				return fmt.Errorf("stopped: %w", err)
			}
			return do(ctx, i)
		})
	}
	return group.Wait()
}
