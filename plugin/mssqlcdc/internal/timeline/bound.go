package timeline

import (
	"fmt"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/lsn"
)

// Bound is an inclusive end of what to read. At most one field is set.
type Bound struct {
	Latest, Snapshot bool
	LSN              lsn.LSN
	Time             time.Time
}

// IsZero reports whether the Bound is earliest as a start, and never as an end.
func (b Bound) IsZero() bool { return b == Bound{} }

// IsFixed reports whether the Bound is an LSN or a time.
func (b Bound) IsFixed() bool { return !b.LSN.IsZero() || !b.Time.IsZero() }

var (
	startsWithDate = regexp.MustCompile(`^\d{4}-\d\d-\d\d`)
	// RFC 3339 allows a space for the T, and SQL Server prints another before the offset.
	spacedTime = regexp.MustCompile(`^([\d-]+)(?:T| +)([\d:.,]+) *`)
)

// ParseBound reads one of the words, an LSN or a time. A word other than latest and snapshot gives the zero Bound.
func ParseBound(text string, words ...string) (Bound, error) {
	text = strings.TrimSpace(text)
	if word := strings.ToLower(text); slices.Contains(words, word) {
		return Bound{Latest: word == "latest", Snapshot: word == "snapshot"}, nil
	}
	if at, err := lsn.Parse(text); err == nil && !at.IsZero() {
		return Bound{LSN: at}, nil
	}
	if !startsWithDate.MatchString(text) {
		return Bound{}, fmt.Errorf("%q is not %s, an LSN such as 0x0000002A000001F80004 or a time such as 2027-01-02T14:00:00Z", text, strings.Join(words, ", "))
	}
	instant, err := time.Parse(time.RFC3339, spacedTime.ReplaceAllString(strings.ToUpper(text), "${1}T${2}"))
	if err != nil || instant.IsZero() {
		return Bound{}, fmt.Errorf("%q is ambiguous or not a time: it needs seconds and a zone, as in 2027-01-02T14:00:00Z or 2027-01-02T15:00:00+01:00", text)
	}
	return Bound{Time: instant}, nil
}
