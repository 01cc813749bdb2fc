package mssqlcdc

import (
	"errors"
	"fmt"
	"math"
	"strings"
	"time"

	"github.com/redpanda-data/benthos/v4/public/service"

	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/change"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/capture"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/checkpoint"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/format"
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

// netFilters has the net function's option for each net mode.
var netFilters = map[string]string{"net": "all", "net_with_mask": "all with mask", "net_with_merge": "all with merge"}

// settings is a checked config.
type settings struct {
	reader      capture.Config
	cache, key  string
	maxInFlight int
}

func parseSettings(conf *service.ParsedConfig) (settings, error) {
	f := &fields{conf: conf}
	s := settings{
		cache:       f.text(fieldCheckpointCache),
		key:         f.text(fieldCheckpointKey),
		maxInFlight: f.count(1, maxInFlight, fieldMaxInFlight),
		reader: capture.Config{
			OnGap:        capture.GapPolicy(f.choice(gapPolicies, fieldOnGap)),
			PollInterval: f.duration(time.Millisecond, fieldPollInterval),
			Connections:  f.count(1, maxConnections, fieldConnections),
			NetInterval:  f.duration(0, fieldNetInterval),
			SnapshotRate: f.count(0, math.MaxInt32, fieldSnapshotRate),
			Batch: capture.BatchLimits{
				Rows:  f.count(1, maxBatchRows, fieldBatch, fieldBatchRows),
				Bytes: f.size(fieldBatch, fieldBatchBytes),
				Wait:  f.duration(0, fieldBatch, fieldBatchWait),
			},
		},
	}
	if s.key == "" || strings.HasSuffix(s.key, checkpoint.CopySuffix) || strings.HasSuffix(s.key, checkpoint.IDSuffix) {
		f.check(fmt.Errorf("choose a name that is not empty and does not end in %s or %s, which mark the keys that go with it", checkpoint.CopySuffix, checkpoint.IDSuffix), fieldCheckpointKey)
	}
	s.readServer(f)
	s.readBounds(f)
	s.readMessages(f)
	return s, f.err
}

// readServer reads where the changes come from.
func (s *settings) readServer(f *fields) {
	var err error
	s.reader.Server, err = sqlserver.NewServer(f.text(fieldConnectionString))
	f.check(err, fieldConnectionString)
	s.reader.Selector, err = capture.NewSelector(f.list(fieldCaptureInstances), f.list(fieldExclude), f.list(fieldExcludeColumns))
	f.check(err)
	if name := f.text(fieldServerTimeZone); name != "" {
		s.reader.Zone, err = zone.Load(name)
		f.check(err, fieldServerTimeZone)
	}
	if f.text(fieldRetention) != "" {
		s.reader.Retention = f.duration(time.Minute, fieldRetention)
	}

	s.reader.Read = sqlserver.ReadOptions{
		Path:          sqlserver.Path(f.choice(readPaths, fieldReadFrom)),
		NetFilter:     netFilters[f.choice(modes, fieldMode)],
		MaxValueBytes: f.size(fieldMaxValueBytes),
		Excludes:      s.reader.Selector.ExcludesColumn,
	}
	if s.reader.Read.NetFilter != "" {
		if s.reader.Read.Path == sqlserver.ChangeTable {
			f.check(errors.New("net changes come only from the server's function; leave it at auto"), fieldReadFrom)
		}
		s.reader.Read.Path = sqlserver.Net
	}
}

func (s *settings) readBounds(f *fields) {
	from, to := f.bound(fieldStartFrom, "earliest", "latest", "snapshot"), f.bound(fieldStopAt, "never", "latest")
	switch {
	case !to.LSN.IsZero() && to.LSN.Less(from.LSN), !to.Time.IsZero() && to.Time.Before(from.Time):
		f.check(errors.New("it lies before start_from; swap them"), fieldStopAt)
	case (from.Snapshot || s.reader.OnGap == capture.Reload) && to != (capture.Bound{}) && !to.Latest:
		f.check(errors.New("a snapshot reads today's rows, so it cannot stop at an LSN or a time; use latest or never"), fieldStopAt)
	}
	s.reader.StartFrom, s.reader.StopAt = from, to
}

// readMessages reads what messages look like.
func (s *settings) readMessages(f *fields) {
	options := format.Options{
		OldRows:        f.choice(modes, fieldMode) == "all_with_old",
		MaxValueBytes:  s.reader.Read.MaxValueBytes,
		Stream:         change.Stream{Format: change.Format(f.choice(formats, fieldFormat)), Unordered: s.maxInFlight > 1},
		DecimalStrings: f.choice(decimalHandlings, fieldDebezium, fieldDecimalHandling) == "string",
	}
	switch options.Stream.Format {
	case change.Envelope:
		s.reader.Notices = []change.Op{change.Gap, change.SnapshotEnd}
	case change.Debezium:
		options.OldRows, options.Stream.TopicPrefix = true, f.text(fieldDebezium, fieldTopicPrefix)
		if s.reader.Read.Path == sqlserver.Net {
			f.check(errors.New("debezium needs the old rows, which net changes lack; use mode: all, or another format"), fieldFormat)
		}
	}
	for _, notice := range f.choices(fieldNotices, notices) {
		s.reader.Notices = append(s.reader.Notices, change.Op(notice))
	}
	s.reader.Encode = options
}
