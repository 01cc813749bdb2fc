package verify

import (
	"bufio"
	"cmp"
	"container/heap"
	"crypto/aes"
	"crypto/cipher"
	"crypto/rand"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
)

const (
	// runBytes is how much a sorter holds before it writes to its file, and mergeBytes what all of its runs share while they are read.
	runBytes   = 8 << 20
	mergeBytes = 8 << 20
	// entryBytes is the size of an entry, and headerBytes that of a record's id and length in the file.
	entryBytes  = 24
	headerBytes = 20
)

// rowID is a hash of a row's key or, in a table without one, of its values.
type rowID struct{ high, low uint64 }

func (id rowID) compare(other rowID) int {
	if id.high != other.high {
		return cmp.Compare(id.high, other.high)
	}
	return cmp.Compare(id.low, other.low)
}

// sorter holds any number of records in bounded memory, and gives them back by id. Those of one id keep their order.
// The zero sorter is ready for use.
type sorter struct {
	// limit stands in for runBytes, if it is set.
	limit   int
	data    []byte
	entries []entry

	// file is nil until memory has been full. It holds keys and rows from before any mask, so it is encrypted with a key that is never stored.
	file  *os.File
	block cipher.Block
	runs  []run
}

// entry finds a record in sorter.data.
type entry struct {
	id         rowID
	start, end uint32
}

// run is a sorted part of the file.
type run struct{ offset, size int64 }

func (s *sorter) add(id rowID, record []byte) error {
	start := len(s.data)
	s.data = append(s.data, record...)
	s.entries = append(s.entries, entry{id, uint32(start), uint32(len(s.data))})
	if len(s.data)+entryBytes*len(s.entries) < cmp.Or(s.limit, runBytes) {
		return nil
	}
	if err := s.writeRun(); err != nil {
		return fmt.Errorf("cannot write a temporary file: %w. Set TMPDIR to a directory with room for the table's keys", err)
	}
	return nil
}

func (s *sorter) sort() {
	slices.SortFunc(s.entries, func(a, b entry) int {
		if a.id != b.id {
			return a.id.compare(b.id)
		}
		return cmp.Or(cmp.Compare(a.start, b.start), cmp.Compare(a.end, b.end))
	})
}

func (s *sorter) create() (err error) {
	key := make([]byte, aes.BlockSize)
	rand.Read(key)
	if s.block, err = aes.NewCipher(key); err != nil {
		return err
	}
	if s.file, err = os.CreateTemp("", "mssql-cdc-verify"); err != nil {
		return err
	}
	// So a killed process leaves nothing behind. Windows refuses, and close removes it there.
	_ = os.Remove(s.file.Name())
	return nil
}

// cipherOf returns the key stream of a run. No two runs share any of it.
func (s *sorter) cipherOf(number int) cipher.Stream {
	counter := make([]byte, aes.BlockSize)
	binary.BigEndian.PutUint64(counter, uint64(number))
	return cipher.NewCTR(s.block, counter)
}

func (s *sorter) writeRun() error {
	if s.file == nil {
		if err := s.create(); err != nil {
			return err
		}
	}
	s.sort()
	next := run{size: int64(len(s.data) + headerBytes*len(s.entries))}
	if n := len(s.runs); n > 0 {
		next.offset = s.runs[n-1].offset + s.runs[n-1].size
	}
	w := bufio.NewWriterSize(cipher.StreamWriter{S: s.cipherOf(len(s.runs)), W: s.file}, 64<<10)
	var header [headerBytes]byte
	for _, e := range s.entries {
		binary.BigEndian.PutUint64(header[0:], e.id.high)
		binary.BigEndian.PutUint64(header[8:], e.id.low)
		binary.BigEndian.PutUint32(header[16:], e.end-e.start)
		// Flush returns the error.
		_, _ = w.Write(header[:])
		_, _ = w.Write(s.data[e.start:e.end])
	}
	s.runs, s.data, s.entries = append(s.runs, next), s.data[:0], s.entries[:0]
	return w.Flush()
}

// reset empties the sorter, and frees its file.
func (s *sorter) reset() {
	if s.file != nil {
		_, _ = s.file.Close(), os.Remove(s.file.Name())
	}
	*s = sorter{limit: s.limit}
}

// cursor stands at one record of a run.
type cursor struct {
	id     rowID
	record []byte
	// sorter is the index among those that are merged. rank orders the cursors that stand at the same id.
	sorter, rank int
	// Either reader is set, or the records are those of entries in data.
	reader  *bufio.Reader
	entries []entry
	data    []byte
}

func (s *sorter) cursors() (all []*cursor) {
	for i, r := range s.runs {
		plain := cipher.StreamReader{S: s.cipherOf(i), R: io.NewSectionReader(s.file, r.offset, r.size)}
		all = append(all, &cursor{reader: bufio.NewReaderSize(plain, min(max(mergeBytes/len(s.runs), 256), 64<<10))})
	}
	s.sort()
	return append(all, &cursor{entries: s.entries, data: s.data})
}

func (c *cursor) next() (found bool, err error) {
	if c.reader == nil {
		if len(c.entries) == 0 {
			return false, nil
		}
		e := c.entries[0]
		c.id, c.record, c.entries = e.id, c.data[e.start:e.end], c.entries[1:]
		return true, nil
	}
	header, err := c.reader.Peek(headerBytes)
	if len(header) == 0 && errors.Is(err, io.EOF) {
		return false, nil
	}
	if err != nil {
		return false, err
	}
	c.id = rowID{binary.BigEndian.Uint64(header), binary.BigEndian.Uint64(header[8:])}
	size := int(binary.BigEndian.Uint32(header[16:]))
	c.record = slices.Grow(c.record[:0], size)[:size]
	_, _ = c.reader.Discard(headerBytes) // they have been peeked at
	_, err = io.ReadFull(c.reader, c.record)
	return err == nil, err
}

// merge visits the sorters' records by id, and those of one id sorter by sorter. A record is valid until visit returns.
func merge(sorters []*sorter, visit func(sorter int, id rowID, record []byte) error) error {
	var open cursorHeap
	for i, s := range sorters {
		for _, c := range s.cursors() {
			c.sorter, c.rank = i, len(open)
			found, err := c.next()
			if err != nil {
				return err
			}
			if found {
				open = append(open, c)
			}
		}
	}
	heap.Init(&open)
	for len(open) > 0 {
		c := open[0]
		if err := visit(c.sorter, c.id, c.record); err != nil {
			return err
		}
		switch found, err := c.next(); {
		case err != nil:
			return err
		case found:
			heap.Fix(&open, 0)
		default:
			heap.Pop(&open)
		}
	}
	return nil
}

type cursorHeap []*cursor

func (h cursorHeap) Len() int { return len(h) }
func (h cursorHeap) Less(i, j int) bool {
	if h[i].id != h[j].id {
		return h[i].id.compare(h[j].id) < 0
	}
	return h[i].rank < h[j].rank
}
func (h cursorHeap) Swap(i, j int) { h[i], h[j] = h[j], h[i] }
func (h *cursorHeap) Push(c any)   { *h = append(*h, c.(*cursor)) }
func (h *cursorHeap) Pop() any {
	last := (*h)[len(*h)-1]
	*h = (*h)[:len(*h)-1]
	return last
}
