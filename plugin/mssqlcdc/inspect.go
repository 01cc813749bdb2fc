package mssqlcdc

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/redpanda-data/benthos/v4/public/service"

	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/internal/sink/link"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/admin"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/format"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/sqlserver"
)

// Inspection is one input of a pipeline, as package command works with it.
type Inspection struct {
	admin.Inspector
	// NoCache is set, and the Inspector has no Store, if the checkpoint's cache is missing.
	NoCache error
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
	reader := settings.reader
	inspector := admin.Inspector{Server: reader.Server, Policy: reader.Policy, Format: reader.Format, Retention: reader.Retention, Key: settings.key}
	inspector.SnapshotRate, inspector.Delay = reader.SnapshotRate, settings.batch.limits(link.Gathering{}).Wait+reader.PollInterval
	if reader.Format.Net {
		inspector.Delay += reader.NetInterval
	}
	inspection := Inspection{Inspector: inspector, NoCache: settings.requireCache(resources)}
	if inspection.NoCache == nil {
		inspection.Store = settings.store(resources)
	}
	return inspection, nil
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
	return m.metadata.attach(context.Background(), messages)
}
