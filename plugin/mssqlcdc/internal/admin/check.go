package admin

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/internal/sink/link"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/change"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/checkpoint"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/format"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/manage"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/resume"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/snapshot"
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

// Subject is what a run would send to the outputs, as far as Check could tell.
type Subject struct {
	Owner  link.Owner
	Tables []change.Table
}

// Check tries every prerequisite, and goes on past a failure wherever it can.
func (in Inspector) Check(ctx context.Context) ([]Finding, Subject) {
	var found findings
	var subject Subject
	var stored checkpoint.State
	cacheWorks := false
	if in.Store != nil {
		err := in.Store.Probe(ctx)
		if err == nil {
			stored, err = in.Store.Load(ctx)
		}
		cacheWorks = !found.failed("cache", err)
	}
	if cacheWorks {
		found.add(Passed, "cache", "%s can be read and written.", in.Store)
	}

	client, done := in.connect(ctx)
	defer done()
	v, err := look(ctx, client, stored, in.Policy)
	if ignored := in.Server.Ignored(); ignored != "" {
		found.add(Warning, "connection", "%s", ignored)
	}
	if v.facts.Database.Name != "" {
		found.addConnection(in.Server, v.facts.Database)
	}
	if problem, ok := errors.AsType[*resume.Problem](err); ok {
		found.failed(problem.Subject, problem.Err)
		return found, subject
	}
	if cacheWorks {
		subject.Owner, err = in.owner(ctx, v.facts.Database.Name)
		found.failed("cache", err)
	}
	found.addServer(&v.facts)
	for _, problem := range v.plan.Problems {
		found.failed(problem.Subject, problem.Err)
	}
	if in.Policy.ManageInstances {
		instances := manage.Session{Server: client, Policy: in.Policy, Facts: &v.facts, Plan: &v.plan}
		if !found.failed("manage_instances", instances.Check(ctx)) {
			found.add(Passed, "manage_instances", "%s is in db_owner, and may create and drop capture instances.", v.facts.Database.User)
		}
	}
	subject.Tables = in.checkTables(ctx, &v, &found)
	return found, subject
}

func (f *findings) addConnection(server *sqlserver.Server, db sqlserver.Database) {
	f.add(Passed, "connection", "signed in to the database %s as %s.", db.Name, db.User)
	switch encrypted, verified := server.Protection(); {
	case verified:
		f.add(Passed, "encryption", "on, and the server's certificate is verified.")
	case encrypted:
		f.add(Warning, "encryption", "on, but any certificate is accepted. Replace TrustServerCertificate=true with certificate=<your CA's .pem file>.")
	default:
		f.add(Warning, "encryption", "rows travel in clear text. Set encrypt=true in connection_string.")
	}
}

func (f *findings) addServer(facts *resume.Facts) {
	if facts.ZoneErr == nil {
		f.add(Passed, "time zone", "the server runs in %s.", facts.Zone)
	}
	f.add(Passed, "CDC", "enabled in the database.")
	switch health := facts.Health; {
	case health.Stalled():
		f.add(Failure, "capture job", "%s", health.ExplainStall())
	case health.Silent():
		f.add(Note, "capture job", "%s", health.ExplainStall())
	case health.Newest.LSN.IsZero():
		f.add(Warning, "capture job", "has not run yet. If that lasts, check that SQL Server Agent is running.")
	default:
		f.add(Passed, "capture job", "has reached %s.", health.Newest)
	}
	if facts.Platform.Fork == "" {
		f.add(Note, "restores", "the server does not show this login its recovery fork, so a restore is seen only if it undoes a commit that the checkpoint holds.")
	}
}

// checkTables returns the tables that can be read, as their messages would describe them.
func (in Inspector) checkTables(ctx context.Context, v *view, found *findings) (tables []change.Table) {
	gap := Warning
	if in.Policy.OnGap == resume.Fail {
		gap = Failure
	}
	for _, problem := range v.plan.Missing {
		found.add(gap, "checkpoint", "%s", problem)
	}
	for _, name := range v.plan.Unready {
		found.add(Note, name, "%s", resume.WaitingForCapture)
	}
	if len(v.plan.Tables) == 0 {
		return nil
	}

	byTable, encoders := make([]findings, len(v.plan.Tables)), make([]*format.Table, len(v.plan.Tables))
	_ = v.forEach(ctx, func(ctx context.Context, i int, t *resume.Table) error {
		switch {
		case t.HasGap():
			byTable[i].add(gap, t.Name(), "%s %s", t.Window.Explain(), t.Window.Remedy())
		case t.Window.Judge() == window.ReplicaBehind:
			byTable[i].add(Warning, t.Name(), "%s", t.Window.Explain())
		}
		encoders[i] = in.checkTable(ctx, v, t, &byTable[i])
		return nil // what fails is a finding
	})
	*found = append(*found, slices.Concat(byTable...)...)
	if err := v.plan.ColumnsErr; err != nil {
		field, _, _ := strings.Cut(err.Error(), ":") // exclude_columns, key_columns or row_filters
		found.failed(field, err)
	}
	found.add(Note, "blind spots", "CDC does not record partition switches. Row-level security hides rows from snapshots, and shows here only "+
		"if this login may see the policy.")
	for _, encoder := range encoders {
		if encoder != nil {
			tables = append(tables, encoder.Info)
		}
	}
	return tables
}

// checkTable returns nil if the table cannot be read.
func (in Inspector) checkTable(ctx context.Context, v *view, t *resume.Table, found *findings) *format.Table {
	name, source := t.Name(), t.Source
	if found.failed(name, t.Err) {
		return nil
	}
	options := in.Format
	options.Stream = resume.Stream(options.Stream, v.plan.State.Tables[t.Entry])
	encoder, err := format.NewTable(source, 0, options)
	if err == nil && (in.Policy.StartFrom.Snapshot || in.Policy.OnGap == resume.Reload) {
		_, err = snapshot.Describe(ctx, v.client, source)
	}
	if !found.failed(name, err) {
		key, net := "no key", "no net changes"
		if len(source.KeyColumns) > 0 {
			key = "key (" + strings.Join(source.Key, ", ") + ")"
		}
		if source.NetChanges {
			net = "net changes supported"
		}
		if source.Filter != "" {
			net += "; only the rows of its row filter"
		}
		found.add(Passed, name, "%s is read through its %s; %s; %s.", source.Name, t.PathInWords(), key, net)
	}

	if len(source.Key) == 0 {
		found.add(Warning, name, "without a key, its snapshot cannot resume, and rows that change meanwhile take another scan. "+
			"Add a primary key or a unique index on NOT NULL columns, or name its key in key_columns.")
	} else if source.Path == sqlserver.Function {
		level := Warning
		if source.NetChanges {
			level = Note
		}
		found.add(level, name, "the function does not give the exact order inside a transaction, and an order that cannot be worked out stops the input. "+
			"The change table does: %s", source.ChangeTableGrant())
	}
	for _, note := range t.AllNotes(v.facts.Head.LSN) {
		level := Note
		if note.Warning {
			level = Warning
		}
		found.add(level, note.Subject, "%s", note.Detail)
	}
	return encoder
}
