package lake

import (
	"crypto/rand"
	"crypto/sha256"
	"encoding/binary"
	"regexp"
	"strings"

	"github.com/google/uuid"
)

// Files are named by a UUID, as other writers name theirs, since some stores take no other names. Its first bytes are a mark of this
// package and the table, and the next the sequence number of the commit that the file is for. So a listing tells whose a file is
// and how old, also where two tables share a folder, and no clock is asked.
const markSize, sequenceSize = 6, 5

// The folders under a table's location.
const (
	dataFolder     = "data"
	metadataFolder = "metadata"
)

var fileID = regexp.MustCompile(`([0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12})(?:\.parquet|-m0\.avro|\.avro)$`)

func (t *Table) mark() [markSize]byte {
	sum := sha256.Sum256([]byte("cdc_iceberg " + t.metadata.UUID))
	return [markSize]byte(sum[:])
}

func (t *Table) folder(name string) string {
	return strings.TrimRight(t.metadata.Location, "/") + "/" + name
}

func (t *Table) newPath(folder, prefix string, sequence int64, suffix string) string {
	var id uuid.UUID
	mark := t.mark()
	copy(id[:], mark[:])
	copy(id[markSize:], binary.BigEndian.AppendUint64(nil, uint64(sequence))[8-sequenceSize:])
	_, _ = rand.Read(id[markSize+sequenceSize:]) // it cannot fail
	return t.folder(folder) + "/" + prefix + id.String() + suffix
}

// sequenceOf reports whether this package has named a file for this table, and for which commit.
func (t *Table) sequenceOf(name string) (sequence int64, isOwn bool) {
	match := fileID.FindStringSubmatch(name)
	if match == nil {
		return 0, false
	}
	id := uuid.MustParse(match[1])
	for _, b := range id[markSize : markSize+sequenceSize] {
		sequence = sequence<<8 | int64(b)
	}
	return sequence, [markSize]byte(id[:]) == t.mark()
}
