package mssqlcdc

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/redpanda-data/benthos/v4/public/service"

	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/retry"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/sqlserver"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/stop"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/turns"
)

// listInterval is the time between two looks for new databases.
const listInterval = 5 * time.Second

// manyInput is the input with `databases` set. It runs an input for each database, and hands their batches on in turn.
type manyInput struct {
	settings  settings
	resources *service.Resources
	metrics   *metrics
	turns     *turns.Turns
	// count is the number of databases.
	count atomic.Int64

	// wanted holds a token while ReadBatch waits. The database that has waited longest takes it, and answers on sent.
	wanted chan struct{}
	sent   chan sending
	// asked belongs to ReadBatch, and tells that the token is out.
	asked bool

	// These belong to the goroutine of run. shared is nil where each database needs its own connections.
	shared  *sqlserver.Shared
	members map[string]*member
	missing []string

	start   sync.Once
	cancel  context.CancelFunc
	running sync.WaitGroup
	// listed is closed once the server has named its databases. ended and failure are as an input's.
	listed, ended chan struct{}
	failure       error
}

type sending struct {
	batch       service.MessageBatch
	acknowledge service.AckFunc
}

func newManyInput(settings settings, resources *service.Resources) *manyInput {
	if ignored := settings.reader.Server.Ignored(); ignored != "" {
		resources.Logger().Warn(ignored)
	}
	return &manyInput{
		settings: settings, resources: resources, metrics: newMetrics(resources.Metrics()), turns: turns.New(),
		wanted: make(chan struct{}, 1), sent: make(chan sending, 1), members: map[string]*member{},
		cancel: func() {}, listed: make(chan struct{}), ended: make(chan struct{}),
	}
}

// Connect waits only for the list of databases, since one that fails must not hold up the others.
func (m *manyInput) Connect(ctx context.Context) error {
	m.start.Do(func() {
		var background context.Context
		background, m.cancel = context.WithCancel(context.Background())
		m.running.Go(func() {
			err := m.run(background)
			if background.Err() == nil {
				m.failure = err
				close(m.ended)
				reportStop(err)
			}
		})
	})
	select {
	case <-m.listed:
	case <-m.ended:
	case <-ctx.Done():
		return ctx.Err()
	}
	if !isClosed(m.ended) {
		return nil
	}
	return stayDisconnected(ctx, m.failure)
}

// run returns once every database has ended, which without stop_at takes the end of ctx.
func (m *manyInput) run(ctx context.Context) error {
	if err := m.settings.requireCache(m.resources); err != nil {
		return err
	}
	client := m.settings.reader.Server.Client(ctx, 1)
	defer client.Close()
	listing, err := m.list(ctx, client)
	if err != nil {
		return err
	}
	if listing.CanShare {
		m.shared = m.settings.reader.Server.Share(m.settings.reader.PollInterval, m.settings.reader.QuietPollInterval)
		defer m.shared.Close()
	}
	defer showFault(m.resources, m.settings, "")
	m.follow(ctx, listing)
	close(m.listed)

	for m.settings.reader.Policy.StopAt.IsZero() && retry.Sleep(ctx, listInterval) == nil {
		listing, err := m.list(ctx, client)
		switch {
		case err == nil:
			m.follow(ctx, listing)
		case ctx.Err() == nil:
			m.resources.Logger().Errorf("New databases cannot be found: %v", err)
		}
	}
	return m.outcome()
}

func (m *manyInput) list(ctx context.Context, client *sqlserver.Client) (listing sqlserver.Listing, err error) {
	loop := retry.Loop{Failed: func(err error, pause time.Duration) {
		m.resources.Logger().Warnf("%v. Trying again in %s.", err, pause.Round(time.Millisecond))
	}}
	err = loop.Run(ctx, func(func()) (err error) {
		listing, err = client.ListDatabases(ctx)
		if sqlserver.Refused(err) {
			return stop.Faultf("cannot list the databases: %v. The login must be able to read sys.databases.", err)
		}
		return err
	})
	return listing, err
}

// follow starts the databases that are new, and stops those that are gone.
func (m *manyInput) follow(ctx context.Context, listing sqlserver.Listing) {
	names, missing := m.settings.databases.Pick(listing.User, listing.Other)
	m.count.Store(int64(len(names)))
	for _, problem := range missing {
		if !slices.Contains(m.missing, problem) {
			m.resources.Logger().Error(problem)
		}
	}
	m.missing = missing
	showFault(m.resources, m.settings, strings.Join(missing, "\n"))

	for name, gone := range m.members {
		if !slices.Contains(names, name) {
			gone.log.Warnf("The database %s is gone, and is no longer read. Its checkpoint stays.", name)
			gone.cancel()
			<-gone.done
			delete(m.members, name)
		}
	}
	for _, name := range names {
		if m.members[name] == nil {
			m.members[name] = m.join(ctx, name)
		}
	}
}

// outcome waits for every database, and names those that have failed.
func (m *manyInput) outcome() error {
	failure := &stop.Error{}
	reasons := slices.Clone(m.missing)
	for _, name := range slices.Sorted(maps.Keys(m.members)) {
		each := m.members[name]
		<-each.done
		if each.err != nil {
			reasons = append(reasons, inDatabase(name, each.err.Error()))
			failure.PossibleLoss = failure.PossibleLoss || stop.IsLoss(each.err)
		}
	}
	if len(reasons) == 0 {
		return nil
	}
	failure.Reason = strings.Join(reasons, " ")
	return failure
}

func inDatabase(name, reason string) string { return fmt.Sprintf("Database %s: %s", name, reason) }

func (m *manyInput) ReadBatch(ctx context.Context) (service.MessageBatch, service.AckFunc, error) {
	if !m.asked {
		m.asked = true
		m.wanted <- struct{}{}
	}
	select {
	case next := <-m.sent:
		m.asked = false
		return next.batch, next.acknowledge, nil
	case <-ctx.Done():
		return nil, nil, ctx.Err()
	case <-m.ended:
		return nil, nil, endOfInput(m.failure)
	}
}

// Close has every database store its checkpoint. One that cannot says so in the log.
func (m *manyInput) Close(context.Context) error {
	m.cancel()
	m.running.Wait()
	return nil
}
