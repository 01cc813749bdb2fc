// Package manage carries out manage_instances: it creates a table's second capture instance
// when columns are added, and drops the older once the stored checkpoint has passed it.
// Moving from one to the other is the reader's work, whoever made them.
package manage

import (
	"context"
	"errors"
	"strings"
	"sync"
	"time"

	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/checkpoint"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/logging"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/resume"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/sqlserver"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/stop"
)

// ErrStepTaken tells that the session's picture is out of date, as was meant.
var ErrStepTaken = errors.New("manage_instances has changed the capture instances")

// A step that is still due once it has been tried waits for a pause that doubles, since each try can hold up the table's writers.
const firstPause, longestPause = 2 * time.Second, 5 * time.Minute

// Server has the requests that this package sends. See sqlserver.Client.
type Server interface {
	resume.Server
	IsOwner(ctx context.Context) (bool, error)
	CreateSuccessor(ctx context.Context, s *sqlserver.Source) error
	DropInstance(ctx context.Context, instance sqlserver.Instance) error
}

// Session is a reader's picture of the server.
type Session struct {
	Server Server
	Policy resume.Policy
	Facts  *resume.Facts
	Plan   *resume.Plan
}

// Check fails unless the login and the config let the instances be managed.
func (s Session) Check(ctx context.Context) error {
	if !s.Policy.ManageInstances {
		return nil
	}
	db := s.Facts.Database
	if db.ReadOnly {
		return stop.Faultf("manage_instances: the database %s is read-only here. Connect to the primary, or turn manage_instances off.", db.Name)
	}
	for i := range s.Plan.Tables {
		if err := s.Policy.Selector.RequireSuccessor(s.Plan.Tables[i].Instance); err != nil {
			return err
		}
	}
	owner, err := s.Server.IsOwner(ctx)
	if err != nil || owner {
		return err
	}
	return stop.Faultf("manage_instances: only db_owner may create and drop capture instances. Turn manage_instances off, or run: %s", db.GrantOwner())
}

// Manager outlives sessions. One goroutine uses it at a time.
type Manager struct {
	log logging.Logger
	// made and tried are by the table's object id.
	made  map[int64]made
	tried map[int64]attempt
}

// made is the last instance that was created for a table, and the highest id among the table's columns by then.
type made struct {
	instance   string
	lastColumn int64
}

// attempt is the last step that was tried for a table, while an instance was being read.
type attempt struct {
	step     step
	instance string
	at       time.Time
	pause    time.Duration
}

// New returns the Manager of one reader.
func New(log logging.Logger) *Manager {
	return &Manager{log: log, made: map[int64]made{}, tried: map[int64]attempt{}}
}

// Advance takes the steps that are due, given what a restart would go on from. It returns ErrStepTaken if there
// was one. A step that fails is logged and holds up nothing: the table's other columns still arrive.
func (m *Manager) Advance(ctx context.Context, s Session, stored checkpoint.State) (outdated error) {
	if !s.Policy.ManageInstances {
		return nil
	}
	// Somebody may have dropped the newer instance since it was listed, or made another of the older one's name.
	checkListing := sync.OnceValue(func() error { return resume.CheckInstances(ctx, s.Server, s.Facts, s.Policy) })
	for i := range s.Plan.Tables {
		t := &s.Plan.Tables[i]
		next, due := m.next(t, stored)
		if !due {
			continue
		}
		if err := checkListing(); err != nil {
			return err
		}
		next.at = time.Now()
		m.tried[t.Instance.TableID] = next
		switch err := m.take(ctx, s, t, next.step); {
		case ctx.Err() != nil:
			return ctx.Err()
		case err == nil, errors.Is(err, sqlserver.ErrSchemaChanged):
			outdated = ErrStepTaken
		default:
			m.log.Warnf("%s: %v (looking again in %s)", t.Name(), err, next.pause)
		}
	}
	return outdated
}

func (m *Manager) next(t *resume.Table, stored checkpoint.State) (next attempt, due bool) {
	if t.Entry >= len(stored.Tables) {
		return next, false
	}
	id := t.Instance.TableID
	next = attempt{instance: t.Instance.Name, pause: firstPause, step: decide(table{
		reads: t.Instance, selected: t.Selected, added: t.Source.Uncaptured, stored: stored.Tables[t.Entry],
		madeForThese: m.made[id] == made{t.Instance.Name, t.Source.LastColumnID()},
	})}
	if next.step.obstacle != "" {
		next.pause = longestPause
	}
	last := m.tried[id]
	if last.step != next.step || last.instance != next.instance {
		return next, next.step != step{}
	}
	next.pause = min(2*last.pause, longestPause)
	return next, time.Since(last.at) >= last.pause
}

func (m *Manager) take(ctx context.Context, s Session, t *resume.Table, next step) error {
	// A table that has joined since the start has not been checked.
	if err := s.Policy.Selector.RequireSuccessor(t.Instance); err != nil {
		return err
	}
	switch {
	case next.create:
		return m.create(ctx, s, t)
	case next.drop:
		return m.drop(ctx, s, t)
	}
	return errors.New(next.obstacle)
}

func (m *Manager) drop(ctx context.Context, s Session, t *resume.Table) error {
	older := t.Selected[0]
	if err := s.Server.DropInstance(ctx, older); err != nil {
		return err
	}
	m.log.Infof("%s: dropped the capture instance %s, which the stored checkpoint has passed.", t.Name(), older.Name)
	return nil
}

func (m *Manager) create(ctx context.Context, s Session, t *resume.Table) error {
	if err := s.Server.CreateSuccessor(ctx, t.Source); err != nil {
		return err
	}
	name := t.Instance.Successor().Name
	m.made[t.Instance.TableID] = made{name, t.Source.LastColumnID()}
	m.log.Infof("%s: created the capture instance %s for the new columns %s.", t.Name(), name, strings.Join(t.Source.Uncaptured, ", "))
	if !s.Policy.StartFrom.Snapshot {
		m.log.Warnf("%s: values that the new columns hold already are in no change. To send them, once %s is being read: "+
			"connect mssql-cdc reload --table <table> <pipeline file>", t.Name(), name)
	}
	return nil
}
