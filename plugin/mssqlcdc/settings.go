package mssqlcdc

import (
	"errors"
	"fmt"
	"math"
	"slices"
	"strings"
	"time"

	"github.com/redpanda-data/benthos/v4/public/service"

	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/capture"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/checkpoint"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/encode"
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
	f := fields{conf: conf}
	maxValueBytes := f.size(fieldMaxValueBytes)
	f.choice(fieldFormat, formats)
	mode, wanted := f.choice(fieldMode, modes), f.choices(fieldNotices, notices)
	s := settings{
		cache:       f.text(fieldCheckpointCache),
		key:         f.text(fieldCheckpointKey),
		maxInFlight: f.count(1, maxInFlight, fieldMaxInFlight),
		reader: capture.Config{
			StartFrom:     f.bound(fieldStartFrom, "earliest", "latest", "snapshot"),
			StopAt:        f.bound(fieldStopAt, "never", "latest"),
			OnGap:         capture.GapPolicy(f.choice(fieldOnGap, gapPolicies)),
			Read:          sqlserver.ReadOptions{Path: sqlserver.Path(f.choice(fieldReadFrom, readPaths)), MaxValueBytes: maxValueBytes},
			Encode:        encode.Options{OldRows: mode == "all_with_old", MaxValueBytes: maxValueBytes},
			PollInterval:  f.duration(time.Millisecond, fieldPollInterval),
			Connections:   f.count(1, maxConnections, fieldConnections),
			NetInterval:   f.duration(0, fieldNetInterval),
			SnapshotRate:  f.count(0, math.MaxInt32, fieldSnapshotRate),
			SchemaNotices: slices.Contains(wanted, "schema"),
			Heartbeats:    slices.Contains(wanted, "heartbeat"),
			Batch: capture.BatchLimits{
				Rows:  f.count(1, maxBatchRows, fieldBatch, fieldBatchRows),
				Bytes: f.size(fieldBatch, fieldBatchBytes),
				Wait:  f.duration(0, fieldBatch, fieldBatchWait),
			},
		},
	}

	var err error
	s.reader.Server, err = sqlserver.NewServer(f.text(fieldConnectionString))
	f.check(err, fieldConnectionString)
	s.reader.Selector, err = capture.NewSelector(f.list(fieldCaptureInstances), f.list(fieldExclude), f.list(fieldExcludeColumns))
	f.check(err)
	s.reader.Read.Excludes = s.reader.Selector.ExcludesColumn
	if filter, net := netFilters[mode]; net {
		if s.reader.Read.Path == sqlserver.ChangeTable {
			f.check(errors.New("net changes come only from the server's function; leave it at auto"), fieldReadFrom)
		}
		s.reader.Read.Path, s.reader.Read.NetFilter = sqlserver.Net, filter
	}
	if f.text(fieldRetention) != "" {
		s.reader.Retention = f.duration(time.Minute, fieldRetention)
	}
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
	if to := s.reader.StopAt; (s.reader.StartFrom.Snapshot || s.reader.OnGap == capture.Reload) && to != (capture.Bound{}) && !to.Latest {
		f.check(errors.New("a snapshot reads today's rows, so it cannot stop at an LSN or a time; use latest or never"), fieldStopAt)
	}
	return s, f.err
}
