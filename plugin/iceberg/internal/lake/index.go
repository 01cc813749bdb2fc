package lake

import (
	"context"
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/parquet-go/parquet-go"

	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/iceberg/internal/keyindex"
)

const (
	// MostWaiting is how many keys may wait in memory before they are saved. Each takes 24 bytes.
	MostWaiting = 1 << 20
	// leastSaved is the size below which an index is quicker to build again than to save.
	leastSaved = 10_000
)

// KeyOf returns the key for the cells of a row's key columns. One or two integers stay as they are,
// so that rows which come in the order of their keys touch few of the index's blocks.
func KeyOf(cells []Cell) keyindex.Key {
	var halves [2]uint64
	exact := len(cells) <= len(halves)
	for i := 0; exact && i < len(cells); i++ {
		switch cells[i].Kind() {
		case parquet.Int32:
			halves[i] = uint64(cells[i].Int32())
		case parquet.Int64:
			halves[i] = uint64(cells[i].Int64())
		default:
			exact = false
		}
	}
	if exact {
		return keyindex.Key{High: halves[0], Low: halves[1]}
	}
	text := make([]byte, 0, 256)
	for _, cell := range cells {
		start := len(text)
		text = cell.AppendBytes(text)
		// The length tells ("a", "bc") from ("ab", "c"), and the kind "" from NULL.
		text = append(binary.BigEndian.AppendUint32(text, uint32(len(text)-start)), byte(cell.Kind()))
	}
	sum := sha256.Sum256(text)
	return keyindex.Key{High: binary.BigEndian.Uint64(sum[:]), Low: binary.BigEndian.Uint64(sum[8:])}
}

// index ties a keyindex to the files of one snapshot.
type index struct {
	*keyindex.Index
	// files is nil until the first tie.
	files *files
	// numbered has the files by their numbers in the index.
	numbered []*file
}

func (x *index) IsLive(place keyindex.Place) bool {
	if int(place.File) >= len(x.numbered) {
		return false
	}
	f := x.numbered[place.File]
	return f != nil && !f.gone && !f.isDeleted(place.Row)
}

func (x *index) SnapshotID() int64 { return x.files.snapshot }

func (x *index) name(number uint32, f *file) {
	if missing := int(number) + 1 - len(x.numbered); missing > 0 {
		x.numbered = append(x.numbered, make([]*file, missing)...)
	}
	x.numbered[number] = f
}

// tie is for files that were read afresh. What the index has of those that are still there stays good.
func (x *index) tie(t *Table) {
	seen := x.Snapshot
	if x.files != nil {
		seen = x.files.snapshot
	}
	// After a rollback, rows are back whose entries were dropped.
	if !t.metadata.DescendsFrom(seen) {
		x.Reset()
	}
	x.files, x.numbered = t.files, nil
	byPath := t.files.dataByPath()
	maps.DeleteFunc(x.Files, func(path string, _ uint32) bool { return byPath[path] == nil })
	for path, number := range x.Files {
		x.name(number, byPath[path])
	}
}

// follow takes in a commit of the table's own.
func (x *index) follow(c *Change, before, after *files) {
	if x.files != before {
		return
	}
	x.files = after
	for f := range c.dropped {
		if number, indexed := x.Files[f.path]; indexed {
			x.numbered[number] = nil
			delete(x.Files, f.path)
		}
	}
	for f, keys := range c.keys {
		number := x.Number()
		entries := make([]keyindex.Entry, len(keys))
		for row, key := range keys {
			entries[row] = keyindex.Entry{Key: key, Place: keyindex.Place{File: number, Row: uint32(row)}}
		}
		x.Add(entries)
		x.name(number, f)
		x.Files[f.path] = number
	}
}

// fillIndex reads the keys of the files that the index lacks: all if it was lost, and else those of a compaction or another writer.
func (t *Table) fillIndex(ctx context.Context, columns []Column) error {
	subject := t.metadata.UUID
	for _, c := range columns {
		subject += fmt.Sprintf(", %d %s", c.ID, c.Type)
	}
	if t.index == nil || t.index.Subject != subject {
		t.index = &index{}
		t.index.Index = keyindex.Open(t.lake.Indexes, t.Name.String(), subject, t.index)
	}
	x := t.index
	if x.files != t.files {
		x.tie(t)
	}
	rows := t.files.liveRows()
	// The entries of deleted rows stay in blocks that no later key comes to, as in a table that is a queue.
	if x.Stored > 3*rows+MostWaiting {
		x.Reset()
	}
	if len(x.Files) == 0 && rows >= MostWaiting {
		t.lake.Infof("%s: reading the keys of its %d rows into the index.", t.Name, rows)
	}
	for _, f := range t.files.data {
		if _, indexed := x.Files[f.path]; indexed {
			continue
		}
		if err := t.indexFile(ctx, f, columns); err != nil {
			return err
		}
	}
	return nil
}

func (t *Table) indexFile(ctx context.Context, f *file, columns []Column) error {
	x := t.index
	number := x.Number()
	x.name(number, f)
	entries := make([]keyindex.Entry, 0, min(f.liveRows(), MostWaiting/4))
	add := func() error {
		x.Add(entries)
		entries = entries[:0]
		if x.Waiting() < MostWaiting {
			return nil
		}
		return t.SaveIndex()
	}
	err := t.scanFile(ctx, f, columns, func(row uint32, cells []Cell) error {
		entries = append(entries, keyindex.Entry{Key: KeyOf(cells), Place: keyindex.Place{File: number, Row: row}})
		if len(entries) < cap(entries) {
			return nil
		}
		return add()
	})
	if err == nil {
		err = add()
	}
	if err != nil {
		// The file is read again under another number, and its rows would be found twice.
		x.numbered[number] = nil
		return err
	}
	x.Files[f.path] = number
	return nil
}

// Match is a row, and the place of its key in the list that Find was given.
type Match struct {
	Key int
	Row Row
}

// Find returns the rows whose columns have one of the keys, in the order of the keys. Those must be sorted and differ. It is for a table with a Change.
func (t *Table) Find(ctx context.Context, columns []Column, keys []keyindex.Key) ([]Match, error) {
	matches, err := t.find(ctx, columns, keys)
	if errors.Is(err, keyindex.ErrLost) {
		t.lake.Infof("%s: %v. It is built again.", t.Name, err)
		matches, err = t.find(ctx, columns, keys)
	}
	slices.SortStableFunc(matches, func(a, b Match) int { return a.Key - b.Key })
	return matches, err
}

func (t *Table) find(ctx context.Context, columns []Column, keys []keyindex.Key) (matches []Match, _ error) {
	if err := t.fillIndex(ctx, columns); err != nil {
		return nil, err
	}
	err := t.index.Find(keys, func(key int, place keyindex.Place) {
		matches = append(matches, Match{key, Row{t.index.numbered[place.File], place.Row}})
	})
	return matches, err
}

// WaitingKeys counts those that the index has only in memory.
func (t *Table) WaitingKeys() int {
	if t.index == nil {
		return 0
	}
	return t.index.Waiting()
}

// KeepIndex saves an index that would take long to build again.
func (t *Table) KeepIndex() error {
	if t.index == nil || t.index.Stored+int64(t.index.Waiting()) < leastSaved {
		return nil
	}
	return t.SaveIndex()
}

// SaveIndex moves the WaitingKeys to the disk. After an error they are gone, and are read from the table again.
func (t *Table) SaveIndex() error {
	if err := t.index.Save(); err != nil {
		return t.refuse("cannot save its key index: %w; make room, or set index_directory", err)
	}
	return nil
}
