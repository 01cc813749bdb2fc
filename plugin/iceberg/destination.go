package iceberg

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"

	"github.com/redpanda-data/benthos/v4/public/service"
	"golang.org/x/sync/errgroup"

	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/iceberg/internal/catalog"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/iceberg/internal/keyindex"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/iceberg/internal/lake"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/iceberg/internal/storage"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/internal/sink"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/internal/sink/link"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/change"
)

// parallelLoads bounds the tables that the catalog is asked about at once.
const parallelLoads = 16

// destination is the link.Destination and the sink.Inspector of one output. It keeps nothing of any table, and is safe for concurrent use.
type destination struct {
	name       string
	settings   *settings
	lake       *lake.Lake
	unregister func()
}

// newDestination does not connect yet.
func newDestination(parsed *service.ParsedConfig, resources *service.Resources) (*destination, error) {
	s, err := parseSettings(parsed)
	if err != nil {
		return nil, err
	}
	d := &destination{name: destinationName(s, resources), settings: s}
	d.lake = &lake.Lake{
		Catalog: catalog.New(s.catalog), Storage: storage.New(s.store), Indexes: keyindex.NewFolder(s.indexDirectory, s.catalog.URI+" "+d.name),
		TimeTravel: s.timeTravel, MaxSnapshots: s.maxSnapshots, Infof: resources.Logger().Infof,
		PositionColumn: positionColumn, MayLoseOldRows: s.mode == modeHistory,
	}
	d.unregister = link.RegistryOf(resources).Add(d)
	return d, nil
}

// destinationName leaves out the catalog's address: a restore may come back at another, and must still be noticed.
// Checkpoints store the name, so its form must not change.
func destinationName(s *settings, resources *service.Resources) string {
	if resources.Label() != "" {
		return sink.Name(outputName, resources)
	}
	description := s.mode
	for _, part := range [][2]string{
		{fieldWarehouse, s.catalog.Warehouse}, {fieldPrefix, s.catalog.Prefix}, {fieldNamespace, s.naming.templates[0]}, {fieldTable, s.naming.templates[1]},
	} {
		if part[1] != "" {
			description += ", " + part[0] + " " + part[1]
		}
	}
	return outputName + " (" + description + ")"
}

func (d *destination) Name() string { return d.name }

func (d *destination) Close(context.Context) error {
	d.unregister()
	d.lake.Catalog.Close()
	d.lake.Storage.Close()
	d.lake.Indexes.Close()
	return nil
}

// visitHeld calls visit, from several goroutines, for each of the tables that has a receipt of the owner from this output.
func (d *destination) visitHeld(ctx context.Context, owner link.Owner, names []catalog.Name, visit func(*lake.Table, *receipt) error) error {
	var group errgroup.Group
	group.SetLimit(parallelLoads)
	for _, name := range names {
		group.Go(func() error {
			table := d.lake.Table(name)
			if err := table.Refresh(ctx); err != nil {
				return fmt.Errorf("%s: %w", name, err)
			}
			// A damaged receipt is refused by the table's next write.
			held, _ := d.settings.receiptOf(table)
			if held == nil || held.Checkpoint != owner.Checkpoint || held.Serial == 0 {
				return nil
			}
			// Another output of the pipeline may have tables in the same namespace. A catalog may list names in another case.
			if own, _ := d.settings.naming.nameFor(held.Source); !strings.EqualFold(own.Table, name.Table) {
				return nil
			}
			// A table whose files cannot be read is also refused by its next write, and must not hold up the others.
			if err := table.CheckNote(ctx); err != nil && !sink.RefusalOf(err).Lasting {
				return fmt.Errorf("%s: %w", name, err)
			}
			if note, _ := table.Note(); note == nil {
				return nil
			}
			return visit(table, held)
		})
	}
	return group.Wait()
}

// Receipts implements link.Destination.
func (d *destination) Receipts(ctx context.Context, owner link.Owner) (receipts []link.Receipt, _ error) {
	namespace, err := d.settings.naming.namespaceFor(owner.Database)
	if err != nil {
		return nil, err
	}
	names, err := d.lake.Catalog.List(ctx, namespace)
	if err != nil {
		return nil, err
	}
	var adding sync.Mutex
	err = d.visitHeld(ctx, owner, names, func(_ *lake.Table, held *receipt) error {
		adding.Lock()
		defer adding.Unlock()
		receipts = append(receipts, held.linked())
		return nil
	})
	return receipts, err
}

// Extend implements link.Destination.
func (d *destination) Extend(ctx context.Context, owner link.Owner, receipts []link.Receipt) error {
	wanted := map[link.Table]link.Receipt{}
	var names []catalog.Name
	for _, each := range receipts {
		name, err := d.settings.naming.nameFor(source{owner.Database, each.Table.Schema, each.Table.Name})
		if err != nil {
			return err
		}
		wanted[each.Table], names = each, append(names, name)
	}
	return d.visitHeld(ctx, owner, names, func(table *lake.Table, held *receipt) error {
		extension := wanted[held.linked().Table]
		if extension.Serial != held.Serial || extension.Through <= held.Through {
			return nil
		}
		held.Through = extension.Through
		if err := table.Amend(ctx, held.note()); !errors.Is(err, catalog.ErrConflict) {
			return err
		}
		return nil
	})
}

// Check implements sink.Inspector.
func (d *destination) Check(ctx context.Context, owner link.Owner, tables []change.Table) ([]link.Refusal, error) {
	if err := sink.CheckEnvelopes(tables); err != nil {
		return nil, err
	}
	if err := d.lake.Catalog.Connect(ctx); err != nil {
		return nil, err
	}
	if err := d.lake.Indexes.Check(); err != nil {
		return nil, err
	}
	names, errs := make([]catalog.Name, len(tables)), make([]error, len(tables))
	var group errgroup.Group
	group.SetLimit(parallelLoads)
	for i := range tables {
		from := &tables[i]
		name, err := d.settings.naming.nameFor(sourceOf(from))
		if err != nil {
			errs[i] = sink.Refuse(from, "", err)
			continue
		}
		if first := slices.Index(names, name); first >= 0 {
			errs[i] = about(from, name, refuse("%s goes there too; set table so that each has its own", tables[first]))
			continue
		}
		names[i] = name
		group.Go(func() error {
			errs[i] = about(from, name, d.checkTable(ctx, owner, from, d.lake.Table(name)))
			return nil
		})
	}
	_ = group.Wait() // the errors are in errs
	var refusals []link.Refusal
	for _, err := range errs {
		if err == nil {
			continue
		}
		if !sink.RefusalOf(err).Lasting {
			return nil, err
		}
		refusals = append(refusals, sink.RefusalOf(err))
	}
	return refusals, nil
}

func (d *destination) checkTable(ctx context.Context, owner link.Owner, from *change.Table, table *lake.Table) error {
	if err := checkColumnNames(sink.ColumnNames(from)); err != nil {
		return refuse("%w", err)
	}
	if err := table.Refresh(ctx); err != nil {
		return err
	}
	// Only a running input can tell whether the other checkpoint has a reader. A pipeline that has never run is a new one.
	notReading := func(context.Context, string) (bool, error) { return false, nil }
	owner.Checkpoint = cmp.Or(owner.Checkpoint, "new")
	if _, _, err := d.settings.claim(ctx, table, from, sink.Claimant{Owner: owner, FromSnapshot: from.Stream.FromSnapshot, IsReading: notReading}); err != nil {
		return err
	}
	location := d.settings.locationFor(table.Name)
	if table.Exists() {
		if err := table.Load(ctx); err != nil {
			return err
		}
		location = strings.TrimRight(table.Location(), "/")
	}
	if location == "" {
		return nil
	}
	return d.lake.Storage.Probe(ctx, location+"/data")
}

// about puts the source and its table into an error, which may be nil.
func about(from *change.Table, name catalog.Name, err error) error {
	if err == nil {
		return nil
	}
	refusal := sink.RefusalOf(err)
	named := sink.Fail(from, refusal.Position, fmt.Errorf("cannot write to %s: %s", name, refusal.Reason))
	named.Lasting = refusal.Lasting
	return named
}
