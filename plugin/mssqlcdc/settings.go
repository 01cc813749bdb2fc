package mssqlcdc

import (
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/redpanda-data/benthos/v4/public/service"

	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/capture"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/checkpoint"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/encode"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/lsn"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/sqlserver"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/zone"
)

const (
	maxBatchRows   = 1_000_000
	maxInFlight    = 1024
	maxConnections = 64
	// maxSize is the largest value that SQL Server holds.
	maxSize = 1<<31 - 1
)

// settings is a checked config.
type settings struct {
	reader      capture.Config
	cache, key  string
	maxInFlight int
}

func parseSettings(conf *service.ParsedConfig) (settings, error) {
	f := fields{conf: conf}
	maxValueBytes := f.size(fieldMaxValueBytes)
	f.choice(fieldFormat, formats)
	s := settings{
		cache:       f.text(fieldCheckpointCache),
		key:         f.text(fieldCheckpointKey),
		maxInFlight: f.count(maxInFlight, fieldMaxInFlight),
		reader: capture.Config{
			StartFrom:    f.bound(fieldStartFrom, "earliest"),
			StopAt:       f.bound(fieldStopAt, "never"),
			OnGap:        capture.GapPolicy(f.choice(fieldOnGap, gapPolicies)),
			Read:         sqlserver.ReadOptions{Path: sqlserver.Path(f.choice(fieldReadFrom, readPaths)), MaxValueBytes: maxValueBytes},
			Encode:       encode.Options{OldRows: f.choice(fieldMode, modes) == "all_with_old", MaxValueBytes: maxValueBytes},
			PollInterval: f.duration(time.Millisecond, fieldPollInterval),
			Connections:  f.count(maxConnections, fieldConnections),
			Batch: capture.BatchLimits{
				Rows:  f.count(maxBatchRows, fieldBatch, fieldBatchRows),
				Bytes: f.size(fieldBatch, fieldBatchBytes),
				Wait:  f.duration(0, fieldBatch, fieldBatchWait),
			},
		},
	}

	var err error
	s.reader.Server, err = sqlserver.NewServer(f.text(fieldConnectionString))
	f.check(err, fieldConnectionString)
	s.reader.Selector, err = capture.NewSelector(f.list(fieldCaptureInstances), f.list(fieldExclude))
	f.check(err)
	if name := f.text(fieldServerTimeZone); name != "" {
		s.reader.Zone, err = zone.Load(name)
		f.check(err, fieldServerTimeZone)
	}
	if s.key == "" || strings.HasSuffix(s.key, checkpoint.CopySuffix) {
		f.check(fmt.Errorf("choose a name that is not empty and does not end in %s, which marks the second copy", checkpoint.CopySuffix), fieldCheckpointKey)
	}
	if from, to := s.reader.StartFrom, s.reader.StopAt; !to.LSN.IsZero() && to.LSN.Less(from.LSN) || !to.Time.IsZero() && to.Time.Before(from.Time) {
		f.check(errors.New("it lies before start_from; swap them"), fieldStopAt)
	}
	return s, f.err
}

// fields reads a config and keeps the first error, with the name of its field.
type fields struct {
	conf *service.ParsedConfig
	err  error
}

func (f *fields) check(err error, path ...string) {
	if err != nil && f.err == nil {
		if f.err = err; len(path) > 0 {
			f.err = fmt.Errorf("%s: %w", strings.Join(path, "."), err)
		}
	}
}

func (f *fields) text(path ...string) string {
	text, err := f.conf.FieldString(path...)
	f.check(err, path...)
	return strings.TrimSpace(text)
}

func (f *fields) list(name string) []string {
	list, err := f.conf.FieldStringList(name)
	f.check(err, name)
	return list
}

func (f *fields) choice(name string, choices []string) string {
	choice := strings.ToLower(f.text(name))
	if !slices.Contains(choices, choice) {
		f.check(fmt.Errorf("%q is not one of %s", choice, strings.Join(choices, ", ")), name)
	}
	return choice
}

func (f *fields) count(most int, path ...string) int {
	n, err := f.conf.FieldInt(path...)
	if err == nil && (n < 1 || n > most) {
		err = fmt.Errorf("%d is out of range; choose 1 to %d", n, most)
	}
	f.check(err, path...)
	return n
}

func (f *fields) size(path ...string) int {
	text := f.text(path...)
	// The parser drops commas, so 1,5MiB would be ten times what was meant.
	n, err := humanize.ParseBytes(text)
	if err != nil || n < 1 || n > maxSize+1 || strings.Contains(text, ",") {
		f.check(fmt.Errorf("%q is not a size from 1 byte to 2GiB, such as 8MiB", text), path...)
	}
	return int(min(n, maxSize))
}

func (f *fields) duration(least time.Duration, path ...string) time.Duration {
	text := f.text(path...)
	d, err := time.ParseDuration(strings.ToLower(strings.ReplaceAll(text, " ", "")))
	if err != nil || d < least {
		f.check(fmt.Errorf("%q is not a duration of at least %s, such as 500ms or 10s", text, least), path...)
	}
	return d
}

var startsWithDate = regexp.MustCompile(`^\d{4}-\d\d-\d\d`)

// bound reads start_from or stop_at, where `open` is the word for no bound.
func (f *fields) bound(name, open string) capture.Bound {
	text := f.text(name)
	if strings.EqualFold(text, open) || strings.EqualFold(text, "latest") {
		return capture.Bound{Latest: !strings.EqualFold(text, open)}
	}
	if at, err := lsn.Parse(text); err == nil && !at.IsZero() {
		return capture.Bound{LSN: at}
	}
	if !startsWithDate.MatchString(text) {
		f.check(fmt.Errorf("%q is not %s, latest, an LSN such as 0x0000002A000001F80004 or a time such as 2027-01-02T14:00:00Z", text, open), name)
		return capture.Bound{}
	}
	// RFC 3339 allows a space for the T, and SQL Server prints another before the offset.
	written := strings.ReplaceAll(strings.Replace(strings.ToUpper(text), " ", "T", 1), " ", "")
	instant, err := time.Parse(time.RFC3339, written)
	if err != nil || instant.IsZero() {
		f.check(fmt.Errorf("%q is ambiguous or not a time: it needs seconds and a zone, as in 2027-01-02T14:00:00Z or 2027-01-02T15:00:00+01:00", text), name)
	}
	return capture.Bound{Time: instant}
}
