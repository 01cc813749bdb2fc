package capture

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"golang.org/x/sync/errgroup"

	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/checkpoint"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/encode"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/lsn"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/sqlserver"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/stop"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/window"
)

// candidate is a selected table on its way to being read.
type candidate struct {
	entry int
	// instances are its matched ones, the older first, and instance is the one to read now.
	instances []sqlserver.Instance
	instance  sqlserver.Instance
	facts     window.Facts
	source    *sqlserver.Source
}

// open checks the config and the checkpoint against the server, and sets up the tables.
func (s *session) open(ctx context.Context) (err error) {
	all, err := s.lookAround(ctx)
	if err != nil {
		return err
	}
	state := s.state.Clone()
	candidates, err := s.enter(ctx, &state)
	if err != nil {
		return err
	}
	if err := s.findMissing(state, candidates, all); err != nil {
		return err
	}
	if err := s.judge(ctx, state, candidates); err != nil {
		return err
	}
	if err := s.describe(ctx, candidates); err != nil {
		return err
	}

	// A gap is passed only together with its notice, so this is the state before any is.
	entered := state.Clone()
	notices, err := s.setUp(&state, candidates)
	if err != nil {
		return err
	}
	if s.starting() {
		if err := s.keeper.Begin(ctx, entered); err != nil {
			return err
		}
		close(s.started)
	}
	if s.state = entered; len(notices) > 0 {
		return s.emit(ctx, Batch{Messages: notices, State: state})
	}
	s.state = state
	return nil
}

// lookAround learns where we are and what is there, and returns every instance that the login may read.
func (s *session) lookAround(ctx context.Context) (all []sqlserver.Instance, err error) {
	if s.db, err = s.client.Database(ctx); err != nil {
		return nil, err
	}
	if s.state.Tables != nil && !strings.EqualFold(s.state.Database, s.db.Name) {
		return nil, stop.Faultf("%s belongs to the database %q, not %q. Correct connection_string, or give this pipeline its own checkpoint_key.",
			s.keeper, s.state.Database, s.db.Name)
	}
	if all, s.listedTo, err = s.client.Instances(ctx, s.db); err != nil {
		return nil, err
	}
	if s.selection, err = s.config.Selector.pick(all); err != nil {
		return nil, err
	}
	if s.starting() {
		if err := s.selection.requireAll(all, s.db); err != nil {
			return nil, err
		}
		for _, entry := range s.selection.unmatchedExcludes {
			s.sayOnce(s.log.Warnf, "exclude: %q matches no capture instance (%s).", entry, nearNames(entry, all))
		}
	}
	return all, s.findZone(ctx)
}

// enter finds each selected table's entry in the checkpoint, and adds those that it lacks.
func (s *session) enter(ctx context.Context, state *checkpoint.State) ([]*candidate, error) {
	fresh := state.Tables == nil
	state.Database = s.db.Name
	candidates := make([]*candidate, len(s.selection.tables))
	claimed := map[int]bool{}
	claim := func(c *candidate, matches func(stored, found checkpoint.Identity) bool) {
		for _, instance := range c.instances {
			found := identityOf(instance)
			for i := 0; c.entry < 0 && i < len(state.Tables); i++ {
				if matches(state.Tables[i].Identity, found) && !claimed[i] {
					c.entry, claimed[i] = i, true
				}
			}
		}
	}
	// An entry follows its table through a rename. Only then may a new table take over an old one's name.
	for i, instances := range s.selection.tables {
		candidates[i] = &candidate{entry: -1, instances: instances}
		claim(candidates[i], func(a, b checkpoint.Identity) bool {
			return a.ObjectID == b.ObjectID && (a.Instance == b.Instance || sameTableName(a, b))
		})
	}
	for _, c := range candidates {
		claim(c, func(a, b checkpoint.Identity) bool { return a.Instance == b.Instance || sameTableName(a, b) })
		if c.entry < 0 {
			c.entry = len(state.Tables)
			claimed[c.entry] = true
			oldest := c.instanceFor(lsn.LSN{})
			state.Tables = append(state.Tables, checkpoint.Table{Identity: identityOf(oldest), Mark: checkpoint.Mark{Position: lsn.Before(oldest.Start)}})
		}
	}
	if fresh {
		return candidates, s.applyStartFrom(ctx, state)
	}
	return candidates, nil
}

// instanceFor returns the newest instance that holds `from`, or else the one that reaches back furthest.
func (c *candidate) instanceFor(from lsn.LSN) sqlserver.Instance {
	best := c.instances[0]
	for _, instance := range c.instances[1:] {
		if !lsn.Max(from, best.Start).Less(instance.Start) {
			best = instance
		}
	}
	return best
}

func identityOf(instance sqlserver.Instance) checkpoint.Identity {
	return checkpoint.Identity{
		Schema:   instance.Schema,
		Name:     instance.Table,
		ObjectID: instance.TableID,
		Instance: instance.Name,
		Created:  instance.Created.Format("2006-01-02T15:04:05.000"),
	}
}

func sameTableName(a, b checkpoint.Identity) bool { return a.Schema == b.Schema && a.Name == b.Name }

// findMissing deals with tables that were being read and that the server no longer lists.
func (s *session) findMissing(state checkpoint.State, candidates []*candidate, all []sqlserver.Instance) error {
	found := map[int]bool{}
	for _, c := range candidates {
		found[c.entry] = true
	}
	for i, entry := range state.Tables {
		if found[i] || !s.config.Selector.wants(entry.Identity) ||
			slices.ContainsFunc(all, func(instance sqlserver.Instance) bool { return instance.Name == entry.Instance }) {
			continue
		}
		problem := fmt.Sprintf("%s: the capture instance of %s.%s was dropped, or %s may no longer read it; the server does not say which. "+
			"If the table is gone for good, add it to exclude. Otherwise enable CDC on it again, or add the user to its gating role and run: %s",
			entry.Instance, entry.Schema, entry.Name, s.db.User, s.db.Grant(sqlserver.Instance{Schema: entry.Schema, Table: entry.Name}.QuotedTable()))
		if s.config.OnGap == Fail {
			return stop.Faultf("%s", problem)
		}
		s.missing = append(s.missing, problem)
	}
	return nil
}

func (s *session) describe(ctx context.Context, candidates []*candidate) error {
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(s.config.Connections)
	for _, c := range candidates {
		group.Go(func() (err error) {
			c.source, err = s.client.Describe(ctx, s.db, c.instance, s.config.Read)
			return err
		})
	}
	return group.Wait()
}

// setUp builds the tables and brings their entries up to date. It returns a notice for each gap that it passes.
func (s *session) setUp(state *checkpoint.State, candidates []*candidate) (notices []encode.Message, err error) {
	if slices.ContainsFunc(candidates, (*candidate).reusesLSNs) {
		state.Epoch++
	}
	s.switchAt = lsn.Last
	sources := make([]*sqlserver.Source, len(candidates))
	for i, c := range candidates {
		t := &table{entry: c.entry, source: c.source}
		if t.encoder, err = encode.NewTable(c.source, state.Epoch, s.config.Encode); err != nil {
			return nil, err
		}
		entry := &state.Tables[c.entry]
		if c.facts.Judge() != window.Intact {
			entry.Mark = checkpoint.Mark{Position: lsn.Before(c.instance.Start)}
			notices = append(notices, s.skipGap(c, t.encoder))
		}
		// Places inside a transaction differ between instances and between read paths.
		if entry.Position.Inside() && (entry.Instance != c.instance.Name || entry.Path != string(c.source.Path)) {
			entry.Position = lsn.Before(entry.Position.LSN)
		}
		entry.Identity, entry.Path = identityOf(c.instance), string(c.source.Path)
		t.start = entry.Position

		if newest := c.instances[len(c.instances)-1]; newest.Name != c.instance.Name {
			s.switchAt = lsn.Min(s.switchAt, newest.Start)
		}
		s.tables, sources[i] = append(s.tables, t), c.source
		s.introduce(c)
	}
	s.survey = s.client.Survey(sources)
	return notices, nil
}

// introduce logs how a table is read, and what its messages will lack.
func (s *session) introduce(c *candidate) {
	source := c.source
	name := source.Schema + "." + source.Table
	s.sayOnce(s.log.Infof, "%s: reading the capture instance %s through its %s.", name, source.Name, strings.ReplaceAll(string(source.Path), "_", " "))
	if len(source.Computed) > 0 {
		s.sayOnce(s.log.Infof, "%s: CDC does not record computed columns, so messages lack %s.", name, strings.Join(source.Computed, ", "))
	}
	if len(source.Key) > 0 && len(source.KeyColumns) == 0 {
		s.sayOnce(s.log.Warnf, "%s: CDC does not record every column of the key (%s), so messages have no key.", name, strings.Join(source.Key, ", "))
	}
	if len(source.Uncaptured) > 0 && c.instances[len(c.instances)-1].Name == source.Name {
		s.sayOnce(s.log.Warnf, "%s: the capture instance %s lacks the columns %s. To capture them, name the table in capture_instances and run: %s",
			name, source.Name, strings.Join(source.Uncaptured, ", "), source.SecondInstance())
	}
	if s.listedTo.Less(source.Start) {
		s.sayOnce(s.log.Infof, "%s: waiting for the capture job to reach the new capture instance. On a quiet database that takes up to 5 minutes; "+
			"if it takes longer, check that SQL Server Agent is running.", source.Name)
	}
}
