package mssqlcdc

import (
	"errors"
	"fmt"
	"math"
	"strings"
	"time"

	"github.com/redpanda-data/benthos/v4/public/service"

	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/internal/conf"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/change"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/capture"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/checkpoint"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/format"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/resume"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/selector"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/sqlserver"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/timeline"
)

const (
	maxBatchRows   = 1_000_000
	maxInFlight    = 1024
	maxConnections = 64
	// maxSize is the size of the largest value that SQL Server holds.
	maxSize = 2 << 30

	defaultPoll, defaultQuietPoll = 100 * time.Millisecond, time.Second
)

// netFilters has the net function's option for each net mode.
var netFilters = map[string]string{"net": "all", "net_with_mask": "all with mask", "net_with_merge": "all with merge"}

// settings is a checked config.
type settings struct {
	reader      capture.Config
	cache, key  string
	maxInFlight int
	batch       batchSettings
	databases   selector.Databases
	// These are set only for one of the databases: its name, and delivery.Config.Wanted.
	database string
	wanted   chan struct{}
}

func parseSettings(parsed *service.ParsedConfig) (settings, error) {
	f := conf.NewReader(parsed)
	s := settings{
		cache:       f.Trimmed(fieldCheckpointCache),
		key:         f.Trimmed(fieldCheckpointKey),
		maxInFlight: f.Int(1, maxInFlight, fieldMaxInFlight),
		batch:       readBatch(f),
		reader: capture.Config{
			Policy: resume.Policy{
				OnGap:           resume.GapPolicy(f.Choice(gapPolicies, fieldOnGap)),
				ManageInstances: f.Bool(fieldManageInstances),
				Connections:     f.Int(1, maxConnections, fieldConnections),
			},
			PollInterval:      defaultPoll,
			QuietPollInterval: defaultQuietPoll,
			NetInterval:       f.Duration(0, fieldNetInterval),
			SnapshotRate:      f.Int(0, math.MaxInt32, fieldSnapshotRate),
		},
	}
	if s.key == "" || strings.HasSuffix(s.key, checkpoint.CopySuffix) || strings.HasSuffix(s.key, checkpoint.IDSuffix) {
		f.Check(fmt.Errorf("choose a name that is not empty and does not end in %s or %s, which mark the keys that go with it", checkpoint.CopySuffix, checkpoint.IDSuffix), fieldCheckpointKey)
	}
	if f.Has(fieldPollInterval) {
		s.reader.PollInterval = f.Duration(time.Millisecond, fieldPollInterval)
		s.reader.QuietPollInterval = s.reader.PollInterval
	}
	s.readServer(f)
	s.readBounds(f)
	s.readMessages(f)
	return s, f.Err()
}

// readServer reads where the changes come from.
func (s *settings) readServer(f *conf.Reader) {
	var err error
	s.reader.Server, err = sqlserver.NewServer(f.Trimmed(fieldConnectionString))
	f.Check(err, fieldConnectionString)
	s.databases, err = selector.NewDatabases(f.Strings(fieldDatabases))
	f.Check(err, fieldDatabases)
	s.reader.Policy.Selector, err = selector.New(f.Strings(fieldCaptureInstances), f.Strings(fieldExclude), f.Strings(fieldExcludeColumns))
	f.Check(err)
	if err == nil {
		f.Check(s.reader.Policy.Selector.SetKeys(f.StringListMap(fieldKeyColumns)), fieldKeyColumns)
		f.Check(s.reader.Policy.Selector.SetFilters(f.StringMap(fieldRowFilters)), fieldRowFilters)
	}
	if name := f.Trimmed(fieldServerTimeZone); name != "" {
		s.reader.Policy.Zone, err = timeline.LoadZone(name)
		f.Check(err, fieldServerTimeZone)
	}
	if f.Trimmed(fieldRetention) != "" {
		s.reader.Retention = f.Duration(time.Minute, fieldRetention)
	}

	s.reader.Policy.Read = sqlserver.ReadOptions{
		Path:          sqlserver.Path(f.Choice(readPaths, fieldReadFrom)),
		NetFilter:     netFilters[f.Choice(modes, fieldMode)],
		MaxValueBytes: f.Size(1, maxSize, fieldMaxValueBytes),
		Excludes:      s.reader.Policy.Selector.ExcludesColumn,
		Key:           s.reader.Policy.Selector.KeyOf,
		Filter:        s.reader.Policy.Selector.FilterOf,
	}
	if s.reader.Policy.Read.NetFilter != "" {
		if s.reader.Policy.Read.Path == sqlserver.ChangeTable {
			f.Check(errors.New("net changes come only from the server's function; leave it at auto"), fieldReadFrom)
		}
		if len(f.StringMap(fieldRowFilters)) > 0 {
			f.Check(sqlserver.ErrNetFilter, fieldRowFilters)
		}
		s.reader.Policy.Read.Path = sqlserver.Net
	}
}

func (s *settings) readBounds(f *conf.Reader) {
	from, to := readBound(f, fieldStartFrom, "earliest", "latest", "snapshot"), readBound(f, fieldStopAt, "never", "latest")
	switch {
	case len(s.databases) > 0 && (!from.LSN.IsZero() || !to.LSN.IsZero()):
		f.Check(errors.New("an LSN belongs to one database, so start_from and stop_at cannot be one; use a time"), fieldDatabases)
	case !to.LSN.IsZero() && to.LSN.Less(from.LSN), !to.Time.IsZero() && to.Time.Before(from.Time):
		f.Check(errors.New("it lies before start_from; swap them"), fieldStopAt)
	case (from.Snapshot || s.reader.Policy.OnGap == resume.Reload) && to.IsFixed():
		f.Check(errors.New("a snapshot reads today's rows, so it cannot stop at an LSN or a time; use latest or never"), fieldStopAt)
	}
	s.reader.Policy.StartFrom, s.reader.Policy.StopAt = from, to
}

func readBound(f *conf.Reader, field string, words ...string) timeline.Bound {
	bound, err := timeline.ParseBound(f.Trimmed(field), words...)
	f.Check(err, field)
	return bound
}

// readMessages reads what messages look like.
func (s *settings) readMessages(f *conf.Reader) {
	options := format.Options{
		OldRows:        f.Choice(modes, fieldMode) == "all_with_old",
		Net:            s.reader.Policy.Read.Path == sqlserver.Net,
		MaxValueBytes:  s.reader.Policy.Read.MaxValueBytes,
		Stream:         change.Stream{Format: change.Format(f.Choice(formats, fieldFormat)), Unordered: s.maxInFlight > 1, ManyDatabases: len(s.databases) > 0},
		DecimalStrings: f.Choice(decimalHandlings, fieldDebezium, fieldDecimalHandling) == "string",
	}
	switch options.Stream.Format {
	case change.Envelope:
		s.reader.Notices = []change.Op{change.Gap, change.SnapshotEnd}
	case change.Debezium:
		options.OldRows, options.Stream.TopicPrefix = true, f.Trimmed(fieldDebezium, fieldTopicPrefix)
		s.reader.Policy.Read.ServerBytes = true
		options.Stream.DecimalStrings = options.DecimalStrings
		s.reader.Policy.Read.Defaults = true
		if s.reader.Policy.Read.Path == sqlserver.Net {
			f.Check(errors.New("debezium needs the old rows, which net changes lack; use mode: all, or another format"), fieldFormat)
		}
	}
	for _, notice := range f.Choices(notices, fieldNotices) {
		if notice == "transaction" {
			options.Stream.Transactions = true
		} else {
			s.reader.Notices = append(s.reader.Notices, change.Op(notice))
		}
	}
	if options.Stream.Transactions && options.Net {
		f.Check(errors.New("net changes sum up many transactions, so none has a begin or a commit; use mode: all, or leave out transaction"), fieldNotices)
	}
	s.reader.Format = options
}
