package s3

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"path"
	"strings"
	"time"
	"unicode"

	"github.com/redpanda-data/benthos/v4/public/service"

	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/internal/sink/link"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/change"
)

// undated is the partition of what has no commit time. The day of the upload would give a retry another
// name, and pyarrow cannot open a table whose only partition is Hive's name for NULL.
const undated = "1970-01-01"

// format is a kind of object.
type format struct {
	name, extension, contentType string
	newFile                      func(*change.Table) file
}

// file gathers messages that have one table description.
type file interface {
	// add leaves the file as it was if it fails. It keeps no row of the event, only values.
	add(event *change.Event, counts tally, message *service.Message) error
	// encode gives the same bytes for the same messages.
	encode() ([]byte, error)
}

// partition is what the messages of one object share.
type partition struct {
	table *change.Table
	date  string
	// input is nil for messages that have lost their link to it.
	input link.Input
}

type object struct {
	partition
	file
	firstPosition, lastPosition string
	endsSnapshot                bool
}

func folderOf(prefix string, table *change.Table) string {
	return path.Join(prefix, escape(table.Database), escape(table.Schema), escape(table.Name))
}

// key differs for different content, since many rows can share a position.
func (o *object) key(prefix, extension string, body []byte) string {
	sum := sha256.Sum256(body)
	name := fmt.Sprintf("%s-%x", escape(o.firstPosition), sum[:16])
	if pass := o.table.Stream.Pass; pass != "" {
		name += "-pass-" + escape(pass)
	}
	return path.Join(folderOf(prefix, o.table), "cdc_date="+o.date, name+extension)
}

// escape makes one folder of any name, with nothing in it that a glob or a partition parser would read.
func escape(name string) string {
	var escaped strings.Builder
	for _, r := range name {
		if unicode.IsLetter(r) || unicode.IsDigit(r) || r == '_' || r == '-' {
			escaped.WriteRune(r)
			continue
		}
		for _, b := range []byte(string(r)) {
			fmt.Fprintf(&escaped, "%%%02X", b)
		}
	}
	return escaped.String()
}

// sorter deals the messages of one batch out to objects.
type sorter struct {
	newFile func(*change.Table) file
	parser  change.Parser
	// event is here so that passing its address allocates nothing.
	event   change.Event
	tallies tallyMaker
	objects []*object
	known   map[partition]*object
	// The rows of a transaction share their commit time, and so its date.
	commitTime, date string
}

func newSorter(f format) *sorter {
	return &sorter{newFile: f.newFile, known: map[partition]*object{}, date: undated}
}

func (s *sorter) add(message *service.Message) error {
	s.parser.Reuse()
	event, err := s.parser.Parse(message)
	if err != nil {
		return err
	}
	if err := s.setDate(event.CommitTime); err != nil {
		return err
	}
	input, _ := link.InputOf(message.Context())
	at := partition{event.Table, s.date, input}
	o, known := s.known[at]
	if !known {
		o = &object{partition: at, file: s.newFile(event.Table), firstPosition: event.Position}
	}
	s.event = event
	if err := o.add(&s.event, s.tallies.of(&s.event), message); err != nil {
		return err
	}
	if !known {
		s.known[at], s.objects = o, append(s.objects, o)
	}
	o.lastPosition = event.Position
	o.endsSnapshot = o.endsSnapshot || event.Op == change.SnapshotEnd
	return nil
}

func (s *sorter) setDate(commitTime string) error {
	if commitTime == s.commitTime {
		return nil
	}
	date := undated
	if commitTime != "" {
		committed, err := time.Parse(time.RFC3339, commitTime)
		if err != nil {
			return errors.New(`the message's "commit_time" is no longer an RFC 3339 time; leave it as it is`)
		}
		date = committed.UTC().Format(time.DateOnly)
	}
	s.commitTime, s.date = commitTime, date
	return nil
}
