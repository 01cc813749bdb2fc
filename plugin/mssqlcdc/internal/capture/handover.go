package capture

import (
	"context"

	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/format"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/monitor"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/sqlserver"
)

// handover is what a session leaves to the next if it has ended only because instances came or went, so that one more table
// does not have 10,000 others described again. Their descriptions are then just as old as if the session had gone on:
// each read still checks its table, and the monitor goes on looking for altered ones from where it was.
type handover struct {
	// sources and encoders are by the instance's name.
	sources  map[string]*sqlserver.Source
	encoders map[string]*format.Table
	monitor  *monitor.Monitor
}

func (s *session) handOver() handover {
	left := handover{sources: make(map[string]*sqlserver.Source, len(s.tables)), encoders: make(map[string]*format.Table, len(s.tables)), monitor: s.monitor}
	for _, t := range s.tables {
		left.sources[t.Source.Name], left.encoders[t.Source.Name] = t.Source, t.Encoder
	}
	return left
}

// encoder is format.NewTable, unless the last session has made the same.
func (h handover) encoder(source *sqlserver.Source, epoch uint16, options format.Options) (*format.Table, error) {
	if known := h.encoders[source.Name]; known != nil && known.MadeFrom(source, epoch, options) {
		return known, nil
	}
	return format.NewTable(source, epoch, options)
}

// recalling is a Client that asks only about the instances which a handover lacks.
type recalling struct {
	*sqlserver.Client
	sources map[string]*sqlserver.Source
}

func (r recalling) Describe(ctx context.Context, db sqlserver.Database, instance sqlserver.Instance, options sqlserver.ReadOptions) (*sqlserver.Source, error) {
	if known := r.sources[instance.Name]; known != nil && known.Describes(instance) {
		return known.Relisted(db, instance), nil
	}
	return r.Client.Describe(ctx, db, instance, options)
}
