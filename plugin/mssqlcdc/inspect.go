package mssqlcdc

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/redpanda-data/benthos/v4/public/service"

	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/internal/sink/link"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/admin"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/format"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/selector"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/sqlserver"
)

// Inspection is one input of a pipeline, as package command works with it.
type Inspection struct {
	admin.Inspector
	// NoCache is set, and the Inspector has no Store, if the checkpoint's cache is missing.
	NoCache error

	settings  settings
	resources *service.Resources
}

// Inspect reads the YAML of an mssql_cdc input's fields, as running it would.
func Inspect(config string, resources *service.Resources) (Inspection, error) {
	conf, err := spec().ParseYAML(config, nil)
	if err != nil {
		return Inspection{}, err
	}
	settings, err := parseSettings(conf)
	if err != nil {
		return Inspection{}, err
	}
	return inspect(settings, resources), nil
}

func inspect(settings settings, resources *service.Resources) Inspection {
	reader := settings.reader
	inspector := admin.Inspector{Server: reader.Server, Policy: reader.Policy, Format: reader.Format, Retention: reader.Retention, Key: settings.key}
	inspector.SnapshotRate, inspector.Delay = reader.SnapshotRate, settings.batch.limits(link.Gathering{}).Wait+reader.QuietPollInterval
	if reader.Format.Net {
		inspector.Delay += reader.NetInterval
	}
	inspection := Inspection{Inspector: inspector, NoCache: settings.requireCache(resources), settings: settings, resources: resources}
	if inspection.NoCache == nil {
		inspection.Store = settings.store(resources)
	}
	return inspection
}

// DelayWith returns what Delay is beside an output that asks the input to gather.
func (i *Inspection) DelayWith(asked link.Gathering) time.Duration {
	return i.Delay + i.settings.batch.limits(asked).Wait - i.settings.batch.limits(link.Gathering{}).Wait
}

// HasDatabases reports whether the input has `databases` set. Only what In returns can then be inspected.
func (i *Inspection) HasDatabases() bool { return len(i.settings.databases) > 0 }

// Databases returns the input's databases, and explains the names that the server lacks. `only` narrows them, unless it is empty.
func (i *Inspection) Databases(ctx context.Context, only string) (names, missing []string, err error) {
	ctx, hangUp := context.WithCancel(ctx)
	defer hangUp()
	client := i.Server.Client(ctx, 1)
	defer client.Close()
	listing, err := client.ListDatabases(ctx)
	if err != nil {
		return nil, nil, err
	}
	names, missing = i.settings.databases.Pick(listing.User, listing.Other)
	if only == "" || len(names) == 0 {
		return names, missing, nil
	}
	wanted, err := selector.NewDatabases([]string{only})
	if err != nil {
		return nil, nil, err
	}
	chosen, _ := wanted.Pick(names, nil)
	if len(chosen) == 0 {
		return nil, nil, fmt.Errorf("--database: %q is none of the input's databases, which are: %s", only, strings.Join(names, ", "))
	}
	return chosen, nil, nil
}

// In returns the Inspection of one of the Databases.
func (i *Inspection) In(database string) Inspection {
	inspection := inspect(i.settings.forDatabase(i.Server.In(database)), i.resources)
	inspection.NoCache = i.NoCache
	return inspection
}

// SetMode has the Inspector read in another mode than its config's.
func (i *Inspection) SetMode(mode string) error {
	mode = strings.ToLower(strings.TrimSpace(mode))
	if !slices.Contains(modes, mode) {
		return fmt.Errorf("%q is not one of %s", mode, strings.Join(modes, ", "))
	}
	read := &i.Policy.Read
	read.NetFilter = netFilters[mode]
	switch {
	case read.NetFilter != "":
		read.Path = sqlserver.Net
	case read.Path == sqlserver.Net:
		read.Path = sqlserver.Auto
	}
	i.Format.OldRows, i.Format.Net = mode == "all_with_old", read.Path == sqlserver.Net
	return nil
}

// Messages makes Benthos messages as the input does, for a command that passes them to processors. The zero Messages is ready for use.
type Messages struct{ metadata metadata }

// Batch gives each message its metadata.
func (m *Messages) Batch(messages []format.Message) service.MessageBatch {
	return m.metadata.attach(context.Background(), messages).batch
}
