package mssqlcdc

import (
	"context"
	"crypto/sha256"
	"fmt"
	"math/rand/v2"
	"net/url"
	"sync/atomic"
	"time"

	"github.com/redpanda-data/benthos/v4/public/service"

	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/monitor"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/retry"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/sqlserver"
)

const (
	// A database that has stopped is tried again after these pauses.
	firstRestart, longestRestart = 2 * time.Second, 30 * time.Second
	// checkShare is each database's share of the time between two rounds of checks, so that their cost does not grow with the number.
	checkShare = 300 * time.Millisecond
	// longestKeyName keeps a key, with its suffixes, within the 255 bytes of a file's name.
	longestKeyName = 128
	// failingTime is how long a database may keep failing before that is shown. A reconnection takes less.
	failingTime = 5 * time.Second
	statePoll   = 250 * time.Millisecond
	answerPoll  = 100 * time.Millisecond
)

// member is one database of a manyInput. It runs one input after another, until ctx ends or a run with stop_at does.
type member struct {
	name      string
	settings  settings
	resources *service.Resources
	log       *service.Logger
	metrics   *metrics
	sent      chan<- sending
	// unanswered counts the batches that Benthos has.
	unanswered atomic.Int64

	cancel context.CancelFunc
	// err is set before done is closed.
	done chan struct{}
	err  error
}

// forDatabase returns the settings of one of the `databases`, which `server` opens.
func (s settings) forDatabase(server *sqlserver.Server) settings {
	name := server.DatabaseName()
	s.database, s.reader.Server = name, server
	if len(url.QueryEscape(name)) > longestKeyName {
		name = fmt.Sprintf("%.16x", sha256.Sum256([]byte(name)))
	}
	// Without an ending, the key of the database "a.copy" would be that of the second copy for "a".
	s.key += "." + name + ".db"
	return s
}

func (m *manyInput) join(ctx context.Context, name string) *member {
	server := m.settings.reader.Server.In(name)
	if m.shared != nil {
		server = m.shared.In(name)
	}
	settings := m.settings.forDatabase(server)
	settings.wanted, settings.reader.Turns, settings.reader.CheckInterval = m.wanted, m.turns, m.checkInterval
	joined := &member{
		name: name, settings: settings, resources: m.resources, log: m.resources.Logger().With("database", name),
		metrics: m.metrics.of(name), sent: m.sent, done: make(chan struct{}),
	}
	ctx, joined.cancel = context.WithCancel(ctx)
	go func() {
		defer close(joined.done)
		joined.err = joined.run(ctx)
	}()
	return joined
}

// checkInterval varies a little, so that databases which started together do not go on asking together.
func (m *manyInput) checkInterval() time.Duration {
	interval := max(monitor.Interval, time.Duration(m.count.Load())*checkShare)
	return interval*3/4 + rand.N(interval/2) //nolint:gosec // it only spreads the load
}

func (m *member) run(ctx context.Context) error {
	m.show(nil)
	defer func() {
		if ctx.Err() != nil {
			m.show(nil)
		}
	}()
	pauses := retry.Loop{First: firstRestart, Longest: longestRestart}.Pauses()
	var logged string
	var loggedAt time.Time
	for {
		err := m.read(ctx, func() {
			if logged != "" {
				m.log.Infof("The database %s works again.", m.name)
			}
			logged = ""
			m.show(nil)
		})
		if err == nil || ctx.Err() != nil {
			return err
		}
		m.show(err)
		if !m.settings.reader.Policy.StopAt.IsZero() {
			m.log.Errorf("%s The other databases go on.", inDatabase(m.name, err.Error()))
			return err
		}
		if err.Error() != logged || time.Since(loggedAt) >= reminderInterval {
			m.log.Errorf("%s The other databases go on, and this one is tried again. Give commands --database %q.", inDatabase(m.name, err.Error()), m.name)
			logged, loggedAt = err.Error(), time.Now()
		}
		if err := retry.Sleep(ctx, pauses.NextBackOff()); err != nil {
			return err
		}
		// A batch of the last input must not be overtaken by those of the next.
		for m.unanswered.Load() > 0 {
			if err := retry.Sleep(ctx, answerPoll); err != nil {
				return err
			}
		}
	}
}

// read runs one input to its end. It calls works, in another goroutine, whenever that begins to read, or to stand by for another reader.
func (m *member) read(ctx context.Context, works func()) error {
	in := newInput(m.settings, m.resources, m.log, m.metrics)
	m.metrics.Standby(false)
	in.begin()
	in.workers.Go(func() { m.watch(ctx, in, works) })
	// Close logs its error.
	defer func() { _ = in.Close(ctx) }()
	for {
		batch, acknowledge, err := in.ReadBatch(ctx)
		if err != nil && isClosed(in.ended) {
			return in.failure
		}
		if err != nil {
			return err
		}
		m.unanswered.Add(1)
		m.sent <- sending{batch, func(ctx context.Context, err error) error {
			defer m.unanswered.Add(-1)
			return acknowledge(ctx, err)
		}}
	}
}

// watch also shows an error that the input keeps trying again, such as a login to a database that has gone offline.
func (m *member) watch(ctx context.Context, in *input, works func()) {
	wasWorking, lastWorked := false, time.Now()
	for retry.Sleep(ctx, statePoll) == nil && !isClosed(in.ended) {
		working, err := m.metrics.working.Load(), in.retried.Load()
		switch {
		case working && !wasWorking:
			works()
			fallthrough
		case working:
			in.retried.Store(nil)
			lastWorked = time.Now()
		case err != nil && time.Since(lastWorked) >= failingTime:
			m.show(*err)
		}
		wasWorking = working
	}
}

// show tells the metrics and /ready why the database is not read, or with nil that nothing is wrong.
func (m *member) show(err error) {
	m.metrics.Failed(err != nil)
	reason := ""
	if err != nil {
		reason = inDatabase(m.name, err.Error())
	}
	showFault(m.resources, m.settings, reason)
}

func showFault(resources *service.Resources, of settings, reason string) {
	if observe := hostOf(resources).OnFault; observe != nil {
		observe(of.cache+" "+of.key, reason)
	}
}
