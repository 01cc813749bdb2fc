package keyindex

import (
	"bytes"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"hash/crc32"
	"io/fs"
	"os"
	"runtime/debug"
	"slices"
	"sort"
	"time"

	"go.etcd.io/bbolt"
)

// The store's values are blocks of sorted entries with a checksum behind them. A block's key is its last entry, so a seek finds the one to look in.
const (
	entrySize = 24
	// blockEntries lets two blocks fill two pages of 4 KiB. The store puts no fewer on a leaf.
	blockEntries = 168
	// blocksAtOnce bounds what one opening of the file touches. The store maps its file, and each
	// page that was read counts as memory until it is closed, with 64 KiB or more around it.
	blocksAtOnce = 512
)

var (
	blocksBucket, headerBucket, headerKey = []byte("blocks"), []byte("header"), []byte("1")
	checksums                             = crc32.MakeTable(crc32.Castagnoli)
	errDamaged                            = errors.New("a checksum is wrong")
)

type file struct {
	folder *Folder
	name   string
}

// use opens the file for one transaction.
func (f file) use(writes bool, do func(*bbolt.Tx) error) (err error) {
	path, err := f.folder.path(f.name)
	if err != nil {
		return err
	}
	// The store panics on a damaged page, and faults on a file that was cut short.
	defer debug.SetPanicOnFault(debug.SetPanicOnFault(true))
	var opened *os.File
	defer func() {
		if cause := recover(); cause != nil {
			_ = opened.Close() // the store has, unless it panicked while it opened the file
			err = fmt.Errorf("%s: %v", path, cause)
		}
	}()
	db, err := bbolt.Open(path, 0o600, &bbolt.Options{
		ReadOnly: !writes, Timeout: time.Second, FreelistType: bbolt.FreelistMapType,
		OpenFile: func(name string, flag int, mode os.FileMode) (_ *os.File, err error) {
			opened, err = os.OpenFile(name, flag, mode)
			return opened, err
		},
	})
	if err != nil {
		return err
	}
	defer db.Close()
	if writes {
		return db.Update(do)
	}
	return db.View(do)
}

func sealed(content []byte) []byte {
	return binary.BigEndian.AppendUint32(content, crc32.Checksum(content, checksums))
}

func unsealed(value []byte) ([]byte, error) {
	end := len(value) - crc32.Size
	if end < 0 || binary.BigEndian.Uint32(value[end:]) != crc32.Checksum(value[:end], checksums) {
		return nil, errDamaged
	}
	return value[:end], nil
}

func headerIn(tx *bbolt.Tx) (h header, _ error) {
	bucket := tx.Bucket(headerBucket)
	if bucket == nil {
		return h, errors.New("the file is empty")
	}
	text, err := unsealed(bucket.Get(headerKey))
	if err != nil {
		return h, err
	}
	return h, json.Unmarshal(text, &h)
}

func putHeader(tx *bbolt.Tx, h header) error {
	text, err := json.Marshal(h)
	if err != nil {
		return err
	}
	return tx.Bucket(headerBucket).Put(headerKey, sealed(text))
}

// blocksOf fails if the file has been replaced.
func blocksOf(tx *bbolt.Tx, generation uint64) (*bbolt.Bucket, error) {
	blocks := tx.Bucket(blocksBucket)
	if blocks == nil || blocks.Sequence() != generation {
		return nil, errors.New("the file is another than was written")
	}
	return blocks, nil
}

func (f file) readHeader() (h header, err error) {
	err = f.use(false, func(tx *bbolt.Tx) (err error) {
		h, err = headerIn(tx)
		return err
	})
	return h, err
}

// create replaces the file by one without entries.
func (f file) create(h header) error {
	path, err := f.folder.prepare(f.name)
	if err != nil {
		return err
	}
	if err := os.Remove(path); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return f.use(true, func(tx *bbolt.Tx) error {
		blocks, err := tx.CreateBucket(blocksBucket)
		if err != nil {
			return err
		}
		if _, err := tx.CreateBucket(headerBucket); err != nil {
			return err
		}
		h.Files = map[string]uint32{}
		return errors.Join(blocks.SetSequence(h.Generation), putHeader(tx, h))
	})
}

func appendEntry(block []byte, e Entry) []byte {
	block = binary.BigEndian.AppendUint64(binary.BigEndian.AppendUint64(block, e.High), e.Low)
	return binary.BigEndian.AppendUint64(block, e.packed())
}

func entryAt(block []byte, i int) Entry {
	b := block[i*entrySize:][:entrySize]
	return Entry{Key{binary.BigEndian.Uint64(b), binary.BigEndian.Uint64(b[8:])}, Place{binary.BigEndian.Uint32(b[16:]), binary.BigEndian.Uint32(b[20:])}}
}

// contentOf checks a block against its checksum and its key.
func contentOf(key, value []byte) ([]byte, error) {
	block, err := unsealed(value)
	if err == nil && (len(key) != entrySize || !bytes.HasSuffix(block, key)) {
		err = errDamaged
	}
	return block, err
}

func (f file) find(generation uint64, keys []Key, visit func(key int, place Place)) error {
	for next := 0; next < len(keys); {
		err := f.use(false, func(tx *bbolt.Tx) error {
			blocks, err := blocksOf(tx, generation)
			if err != nil {
				return err
			}
			cursor := blocks.Cursor()
			var block []byte
			var sought [entrySize]byte
			for touched := 0; next < len(keys) && touched < blocksAtOnce; next++ {
				key := keys[next]
				if len(block) == 0 || entryAt(block, len(block)/entrySize-1).Compare(key) < 0 {
					last, value := cursor.Seek(appendEntry(sought[:0], Entry{Key: key}))
					if last == nil {
						next = len(keys)
						break
					}
					if block, err = contentOf(last, value); err != nil {
						return err
					}
					touched++
				}
				block = block[entrySize*sort.Search(len(block)/entrySize, func(i int) bool { return entryAt(block, i).Compare(key) >= 0 }):]
				// The entries of one key may go on in the next block.
				for len(block) > 0 && entryAt(block, 0).Key == key {
					visit(next, entryAt(block, 0).Place)
					if block = block[entrySize:]; len(block) > 0 {
						continue
					}
					if last, value := cursor.Next(); last != nil {
						if block, err = contentOf(last, value); err != nil {
							return err
						}
					}
				}
			}
			return nil
		})
		if err != nil {
			return err
		}
	}
	return nil
}

// merge adds sorted entries, and returns how many the file then has.
//
// It takes several transactions. Only the last names the new files, so after a crash they are added again, under new numbers.
func (f file) merge(next header, entries []Entry, isLive func(Place) bool) (stored int64, _ error) {
	for done := false; !done; {
		err := f.use(true, func(tx *bbolt.Tx) error {
			blocks, err := blocksOf(tx, next.Generation)
			if err != nil {
				return err
			}
			h, err := headerIn(tx)
			if err != nil {
				return err
			}
			blocks.FillPercent = 1
			m := merger{blocks: blocks, isLive: isLive, rest: entries}
			for len(m.rest) > 0 && m.written < blocksAtOnce {
				if err := m.mergeBlock(); err != nil {
					return err
				}
			}
			entries, done, stored = m.rest, len(m.rest) == 0, h.Stored+m.gained
			h.Snapshot, h.LastNumber, h.Stored = next.Snapshot, next.LastNumber, stored
			if done {
				h.Files = next.Files
			}
			return putHeader(tx, h)
		})
		if err != nil {
			return 0, err
		}
	}
	return stored, nil
}

// merger adds entries in one transaction.
type merger struct {
	blocks *bbolt.Bucket
	isLive func(Place) bool
	// rest is what is still to be added.
	rest    []Entry
	written int
	gained  int64
	merged  []Entry
}

// mergeBlock writes the block that the first of the rest belongs in, with all of the rest that do.
func (m *merger) mergeBlock() error {
	cursor := m.blocks.Cursor()
	last, value := cursor.Seek(appendEntry(nil, m.rest[0]))
	count := min(len(m.rest), blocksAtOnce*blockEntries)
	var old []byte
	if last != nil {
		var err error
		if old, err = contentOf(last, value); err != nil {
			return err
		}
		count, _ = slices.BinarySearchFunc(m.rest[:count], entryAt(last, 0), compareEntries)
		if err := cursor.Delete(); err != nil {
			return err
		}
	}
	added, merged := m.rest[:count], m.merged[:0]
	for i := range len(old) / entrySize {
		kept := entryAt(old, i)
		for ; len(added) > 0 && compareEntries(added[0], kept) < 0; added = added[1:] {
			merged = append(merged, added[0])
		}
		if m.isLive(kept.Place) {
			merged = append(merged, kept)
		}
	}
	merged = append(merged, added...)
	m.rest, m.merged = m.rest[count:], merged
	m.gained += int64(len(merged) - len(old)/entrySize)

	// Blocks of equal size leave each some room, where a full one would split again at the next entry.
	for parts := (len(merged) + blockEntries - 1) / blockEntries; parts > 0; parts-- {
		size := len(merged) / parts
		block := make([]byte, 0, size*entrySize+crc32.Size)
		for _, e := range merged[:size] {
			block = appendEntry(block, e)
		}
		if err := m.blocks.Put(block[len(block)-entrySize:], sealed(block)); err != nil {
			return err
		}
		merged = merged[size:]
		m.written++
	}
	return nil
}
