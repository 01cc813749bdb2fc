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

	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/change"
)

// undated is the partition of what has no commit time. Hive's readers take it for NULL.
// The day of the upload would give a retry another name.
const undated = "__HIVE_DEFAULT_PARTITION__"

// format is a kind of object.
type format struct {
	extension, contentType string
	newFile                func(*change.Table) file
}

// file gathers messages that have one table description.
type file interface {
	// add leaves the file as it was if it fails.
	add(event change.TextEvent, body []byte) error
	// encode gives the same bytes for the same messages.
	encode() ([]byte, error)
}

// partition is what the messages of one object share.
type partition struct {
	table *change.Table
	date  string
}

type object struct {
	partition
	file
	firstPosition string
	endsSnapshot  bool
}

// key differs for different content, since many rows can share a position.
func (o *object) key(prefix, extension string, body []byte) string {
	sum := sha256.Sum256(body)
	return path.Join(prefix, escape(o.table.Database), escape(o.table.Schema), escape(o.table.Name),
		"cdc_date="+o.date, fmt.Sprintf("%s-%x%s", escape(o.firstPosition), sum[:16], extension))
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
	objects []*object
	known   map[partition]*object
	// The rows of a transaction share their commit time, and so its date.
	commitTime, date string
}

func newSorter(f format) *sorter {
	return &sorter{newFile: f.newFile, known: map[partition]*object{}, date: undated}
}

func (s *sorter) add(message *service.Message) error {
	event, err := s.parser.ParseText(message)
	if err != nil {
		return err
	}
	if err := s.addEvent(event, message); err != nil {
		return fmt.Errorf("%s: %w", event.Table, err)
	}
	return nil
}

func (s *sorter) addEvent(event change.TextEvent, message *service.Message) error {
	body, err := message.AsBytes()
	if err != nil {
		return err
	}
	if err := s.setDate(event.CommitTime); err != nil {
		return err
	}
	at := partition{event.Table, s.date}
	o, known := s.known[at]
	if !known {
		o = &object{partition: at, file: s.newFile(event.Table), firstPosition: event.Position}
	}
	if err := o.add(event, body); err != nil {
		return err
	}
	if !known {
		s.known[at], s.objects = o, append(s.objects, o)
	}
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
