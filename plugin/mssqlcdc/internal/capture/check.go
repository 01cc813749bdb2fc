package capture

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/checkpoint"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/format"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/sqlserver"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/window"
)

// Level is how much a Finding matters.
type Level string

// The levels. Only a Failure keeps a pipeline from running.
const (
	Passed  Level = "ok"
	Note    Level = "note"
	Warning Level = "warning"
	Failure Level = "failed"
)

// Finding is the outcome of one check, with the remedy if it needs one.
type Finding struct {
	Level   Level  `json:"level"`
	Subject string `json:"subject"`
	Detail  string `json:"detail"`
}

type findings []Finding

func (f *findings) add(level Level, subject, format string, args ...any) {
	*f = append(*f, Finding{level, subject, fmt.Sprintf(format, args...)})
}

// failed records an error, and reports whether there was one.
func (f *findings) failed(subject string, err error) bool {
	if err != nil {
		f.add(Failure, subject, "%v", err)
	}
	return err != nil
}

// Check tries every prerequisite, and goes on past a failure wherever it can.
func (in Inspector) Check(ctx context.Context) []Finding {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	var found findings
	var state checkpoint.State
	if in.Store != nil {
		err := in.Store.Probe(ctx)
		if err == nil {
			state, err = in.Store.Load(ctx)
		}
		if !found.failed("cache", err) {
			found.add(Passed, "cache", "%s can be read and written.", in.Store)
		}
	}

	s := in.session(ctx, state)
	defer s.client.Close()
	if all, reached := s.checkServer(ctx, &found); reached {
		s.checkTables(ctx, &found, all)
	}
	return found
}

func (s *session) checkServer(ctx context.Context, found *findings) (all []sqlserver.Instance, reached bool) {
	var err error
	if s.db, err = s.client.Database(ctx); found.failed("connection", err) {
		return nil, false
	}
	found.add(Passed, "connection", "signed in to the database %s as %s.", s.db.Name, s.db.User)
	switch encrypted, verified := s.config.Server.Protection(); {
	case verified:
		found.add(Passed, "encryption", "on, and the server's certificate is verified.")
	case encrypted:
		found.add(Warning, "encryption", "on, but any certificate is accepted. Replace TrustServerCertificate=true with certificate=<your CA's .pem file>.")
	default:
		found.add(Warning, "encryption", "rows travel in clear text. Set encrypt=true in connection_string.")
	}
	if found.failed("checkpoint", s.requireSameDatabase()) {
		s.state = checkpoint.State{}
	}
	if found.failed("time zone", s.findZone(ctx)) {
		// The clock's present offset is near enough for the other checks.
		s.zone = s.db.Now.Location()
	} else {
		found.add(Passed, "time zone", "the server runs in %s.", s.zone)
	}

	all, maxLSN, err := s.client.Instances(ctx, s.db)
	if found.failed("CDC", err) {
		return nil, false
	}
	found.add(Passed, "CDC", "enabled in the database.")
	if s.selection, err = s.config.Selector.pick(all); found.failed("capture_instances", err) {
		return nil, false
	}
	if s.listed, err = s.newTimer().pointAt(ctx, maxLSN); found.failed("capture job", err) {
		return nil, false
	}
	switch health, err := s.captureHealth(ctx, s.newTimer()); {
	case found.failed("capture job", err):
	case health.Stalled():
		found.add(Failure, "capture job", "%s", health.ExplainStall())
	case maxLSN.IsZero():
		found.add(Warning, "capture job", "has not run yet. If that lasts, check that SQL Server Agent is running.")
	default:
		found.add(Passed, "capture job", "has reached %s.", health.Newest)
	}
	return all, true
}

func (s *session) checkTables(ctx context.Context, found *findings, all []sqlserver.Instance) {
	for _, entry := range s.selection.unmatched {
		found.failed(entry, unmatched(entry, all, s.db))
	}
	if s.selection.unmatched = nil; len(s.selection.tables) == 0 {
		if !hasFailure(*found) {
			found.failed("exclude", s.selection.requireAll(all, s.db))
		}
		return
	}

	state := s.state.Clone()
	candidates, err := s.enter(ctx, &state)
	if found.failed("start_from", err); found.failed("window", s.judge(ctx, state, candidates)) {
		return
	}
	stops := Warning
	if s.config.OnGap == Fail {
		stops = Failure
	}
	for _, problem := range s.findMissing(state, candidates, all) {
		found.add(stops, "checkpoint", "%s", problem)
	}

	sortByName(candidates)
	byTable, described := make([]findings, len(candidates)), make([]bool, len(candidates))
	_ = s.forEach(ctx, candidates, func(ctx context.Context, i int, c *candidate) error {
		found := &byTable[i]
		switch c.facts.Judge() {
		case window.Intact:
		case window.ReplicaBehind:
			found.add(Warning, c.name(), "%s", c.facts.Explain())
		default:
			found.add(stops, c.name(), "%s %s", c.facts.Explain(), c.facts.Remedy())
		}
		described[i] = s.checkTable(ctx, found, c)
		return nil // what fails is a finding
	})
	*found = append(*found, slices.Concat(byTable...)...)
	if !slices.Contains(described, false) {
		found.failed("exclude_columns", s.config.Selector.requireColumns(sourcesOf(candidates)))
	}
	found.add(Note, "blind spots", "CDC does not record partition switches. Row-level security hides rows from snapshots, and shows here only "+
		"if this login may see the policy.")
}

func hasFailure(found findings) bool {
	return slices.ContainsFunc(found, func(f Finding) bool { return f.Level == Failure })
}

func (s *session) checkTable(ctx context.Context, found *findings, c *candidate) (described bool) {
	var err error
	name := c.name()
	if c.source, err = s.client.Describe(ctx, s.db, c.instance, s.config.Read); found.failed(name, err) {
		return false
	}
	source := c.source
	_, err = format.NewTable(source, 0, s.config.Encode)
	if err == nil && (s.config.StartFrom.Snapshot || s.config.OnGap == Reload) {
		err = s.describeLoad(ctx, &load{table: &table{source: source}}, 0)
	}
	if !found.failed(name, err) {
		key, net := "no key", "no net changes"
		if len(source.KeyColumns) > 0 {
			key = "key (" + strings.Join(source.Key, ", ") + ")"
		}
		if source.NetChanges {
			net = "net changes supported"
		}
		found.add(Passed, name, "%s is read through its %s; %s; %s.", source.Name, pathInWords(source.Path), key, net)
	}

	if len(source.Key) == 0 {
		found.add(Warning, name, "without a key, no replica of it can be kept and a snapshot cannot resume. "+
			"Add a primary key, or name a unique index in a new instance: %s", source.SecondInstance(", @index_name = N'<index>'"))
	} else if source.Path == sqlserver.Function {
		level := Warning
		if source.NetChanges {
			level = Note
		}
		found.add(level, name, "the function does not give the exact order inside a transaction, and a doubt that cannot be settled stops the input. "+
			"The change table does: %s", source.ChangeTableGrant())
	}
	*found = append(*found, s.remarksOn(c)...)
	if traits, err := s.client.Traits(ctx, c.instance); !found.failed(name, err) {
		found.addBlindSpots(source, traits)
	}
	return true
}

func (f *findings) addBlindSpots(source *sqlserver.Source, traits sqlserver.Traits) {
	name, user := source.Schema+"."+source.Table, sqlserver.QuoteName(source.Database.User)
	if traits.Partitioned {
		f.add(Warning, name, "it is partitioned, and rows that are switched in or out are not captured. To forbid that, create the instance anew: %s",
			source.SecondInstance(", @allow_partition_switch = 0"))
	}
	if traits.RowSecurity {
		f.add(Warning, name, "it has row-level security, so a snapshot sees only the rows that %s may. Exempt that user in the policy's predicate.", user)
	}
	if len(traits.Masked) > 0 {
		f.add(Warning, name, "the columns %s are masked, and arrive so unless you have run: GRANT UNMASK TO %s;", strings.Join(traits.Masked, ", "), user)
	}
}
