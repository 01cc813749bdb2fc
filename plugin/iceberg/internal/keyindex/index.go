// Package keyindex finds the rows of a table by their keys. It is a cache: all that it holds can be read from the table again.
//
// Entries are only ever added. The table knows which rows are still there, so nothing is written for a delete, and the
// entries of dead rows are dropped whenever their block is written anyway. New entries wait in memory and go to the disk
// many at a time, since random keys would otherwise cost a page each.
package keyindex

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
)

// Key stands for a row's key. Several rows may have the same.
type Key struct{ High, Low uint64 }

// Compare gives the order in which Find takes keys.
func (k Key) Compare(other Key) int {
	if k.High != other.High {
		return cmp.Compare(k.High, other.High)
	}
	return cmp.Compare(k.Low, other.Low)
}

// Place is a row of a file. File is from Index.Number.
type Place struct{ File, Row uint32 }

// Entry says where a key is.
type Entry struct {
	Key
	Place
}

func (p Place) packed() uint64 { return uint64(p.File)<<32 | uint64(p.Row) }

func compareEntries(a, b Entry) int {
	if order := a.Compare(b.Key); order != 0 {
		return order
	}
	return cmp.Compare(a.packed(), b.packed())
}

// Table is what an index asks of its table.
type Table interface {
	// IsLive reports whether the row is in the table. Once false it stays so, unless the table is rolled back.
	IsLive(Place) bool
	// SnapshotID is that of the state which IsLive answers for.
	SnapshotID() int64
}

// ErrLost tells that the index's file has gone or is damaged. The index is then empty, and must be filled again.
var ErrLost = errors.New("the key index is lost or damaged")

// header describes an index. It is stored with the entries.
type header struct {
	// Subject says what is indexed, and Generation tells one filling from another.
	Subject    string
	Generation uint64
	// Snapshot is the latest state of the table by which entries were dropped.
	Snapshot int64
	// Files has the number of each file whose rows are all in the index.
	Files      map[string]uint32
	LastNumber uint32
	// Stored counts the entries on the disk.
	Stored int64
}

// Index is used by one goroutine at a time.
type Index struct {
	file  file
	table Table
	header
	// onDisk tells that the file is of this generation.
	onDisk bool
	// waiting is sorted.
	waiting []Entry
}

// Open returns the stored index of that name if it is of the subject, and otherwise an empty one.
func Open(folder *Folder, name, subject string, table Table) *Index {
	x := &Index{file: file{folder, name}, table: table}
	stored, err := x.file.readHeader()
	if err != nil || stored.Subject != subject {
		x.Subject = subject
		x.Reset()
		return x
	}
	x.header, x.onDisk = stored, true
	return x
}

// Reset empties the index.
func (x *Index) Reset() {
	x.header = header{Subject: x.Subject, Generation: rand.Uint64(), Files: map[string]uint32{}}
	x.onDisk, x.waiting = false, nil
}

// Number returns a number for a file that is about to be added.
func (x *Index) Number() uint32 {
	x.LastNumber++
	return x.LastNumber
}

// Waiting counts the entries that are only in memory.
func (x *Index) Waiting() int { return len(x.waiting) }

// Add takes entries in any order, and sorts them in place.
func (x *Index) Add(entries []Entry) {
	slices.SortFunc(entries, compareEntries)
	old := len(x.waiting)
	x.waiting = append(x.waiting, entries...)
	// The merge runs from the back, so that keys which only rise move nothing.
	for i := len(entries) - 1; i >= 0; i-- {
		for old > 0 && compareEntries(x.waiting[old-1], entries[i]) > 0 {
			x.waiting[old+i] = x.waiting[old-1]
			old--
		}
		x.waiting[old+i] = entries[i]
	}
}

// Find visits each live row of the keys, which must be sorted and differ. It gives the key's place in the list.
func (x *Index) Find(keys []Key, visit func(key int, place Place)) error {
	visitLive := func(key int, place Place) {
		if x.table.IsLive(place) {
			visit(key, place)
		}
	}
	rest := x.waiting
	for i, key := range keys {
		// The next key is mostly near, so the search widens from the front.
		reach := 1
		for reach < len(rest) && rest[reach].Compare(key) < 0 {
			reach *= 2
		}
		at, _ := slices.BinarySearchFunc(rest[:min(reach, len(rest))], key, func(e Entry, key Key) int { return e.Compare(key) })
		for rest = rest[at:]; len(rest) > 0 && rest[0].Key == key; rest = rest[1:] {
			visitLive(i, rest[0].Place)
		}
	}
	if !x.onDisk {
		return nil
	}
	if err := x.file.find(x.Generation, keys, visitLive); err != nil {
		x.Reset()
		return fmt.Errorf("%w: %w", ErrLost, err)
	}
	return nil
}

// Save moves the waiting entries to the disk. After an error the index is empty.
func (x *Index) Save() error {
	err := x.save()
	if err != nil {
		x.Reset()
	}
	return err
}

func (x *Index) save() error {
	x.Snapshot = x.table.SnapshotID()
	if !x.onDisk {
		if err := x.file.create(x.header); err != nil {
			return err
		}
		x.onDisk = true
	}
	next := x.header
	next.Files = maps.Clone(x.Files)
	entries := slices.DeleteFunc(x.waiting, func(e Entry) bool { return !x.table.IsLive(e.Place) })
	stored, err := x.file.merge(next, entries, x.table.IsLive)
	if err != nil {
		return fmt.Errorf("%w: %w", ErrLost, err)
	}
	x.Stored, x.waiting = stored, nil
	return nil
}
