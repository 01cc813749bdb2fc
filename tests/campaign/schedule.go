// Package campaign runs the connect binary through seeded schedules of faults, and
// checks what it delivered against what was committed.
//
// It imports nothing of the product. It is the product's whole world instead: the
// server's administrator, the checkpoint's cache, the destination, and the supervisor.
package campaign

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"time"
)

// A wait for the product ends once nothing has arrived for `patience`, and after longestWait in any case. Only a failing schedule uses either up.
const (
	patience    = 3 * time.Minute
	longestWait = 10 * time.Minute
	poll        = 20 * time.Millisecond
)

// World is what all schedules share.
type World struct {
	// Connect is the path of the binary. Release is that of the last release's, if some schedules are to start with it.
	Connect, Release string
	// Postgres is a superuser's URL.
	Postgres string
}

// Tally counts what happened, by name.
type Tally map[string]int

// schedule is one seed's run. The seed fixes what is done and in which order, but not the timing.
type schedule struct {
	random  *rand.Rand
	config  config
	journal *journal
	trap    *trap
	source  *source
	cache   *cache
	wire    *wire
	store   store
	// One of these is the store, if that is an HTTP endpoint or Postgres.
	sink     *sink
	postgres *postgres
	readers  *readers
	// commands may still be running.
	commands []*process

	captureStalled bool
	// start is the lowest LSN that the config asks for.
	start string
	// causes has, for each table, what has happened that may be reported as a gap.
	causes      map[string][]cause
	restore     *restore
	undone      []transaction
	cacheBackup map[string]string
	// copyWentBack and copyDamaged say what has been done to Postgres. A restore can bring damage back, so it is never ruled out again.
	copyWentBack, copyDamaged bool
}

// failure ends a schedule, as a panic.
type failure struct{ error }

func must(err error) {
	if err != nil {
		panic(failure{err})
	}
}

// Run runs one schedule. An error has its whole story.
func Run(world World, destination Destination, seed uint64) (tally Tally, err error) {
	s := &schedule{random: rand.New(rand.NewPCG(seed, 0)), journal: &journal{began: time.Now(), tally: Tally{}}, trap: &trap{}, causes: map[string][]cause{}}
	defer func() {
		switch ended := recover().(type) {
		case nil:
			// By now every reader has exited, and all that it wrote has been read.
			if s.readers.raced.Load() {
				err = fmt.Errorf("a reader has a data race\n%s", s.journal)
			}
		case failure:
			err = fmt.Errorf("%w\n%s", ended.error, s.journal)
		default:
			panic(ended)
		}
		tally = s.journal.tally
	}()

	s.config = newConfig(s.random, destination)
	s.config.upgrades = world.Release != "" && seed%5 == 0 && s.config.suitsTheRelease()
	s.journal.note("%+v", s.config)
	s.source = newSource(s.random, s.config, s.trap, s.journal)
	defer s.source.close()
	s.cache = newCache(s.trap, s.journal)
	defer s.cache.close()
	s.wire = newWire(s.trap)
	s.store = s.openStore(world)
	defer s.store.close()
	defer s.wire.Close()
	s.readers = newReaders(world.Connect, rand.New(rand.NewPCG(seed, 1)), s)
	defer s.readers.close()

	if s.config.upgrades {
		s.readers.connect = world.Release
	}
	s.begin()
	if s.config.upgrades {
		s.upgrade(world.Connect)
	}
	for range 4 + s.random.IntN(12) {
		s.step()
		if s.random.IntN(10) == 0 {
			s.settle()
		}
	}
	s.settle()
	s.journal.add("changes committed", s.source.changesCommitted())
	s.journal.add("schedules into "+string(destination), 1)
	return nil, nil
}

// begin starts the first reader on some history. Faults wait until it has stored where it starts.
func (s *schedule) begin() {
	s.source.work(s.random.IntN(6))
	s.source.capture()
	startFrom := s.config.startFrom
	switch startFrom {
	case "latest", "snapshot":
		s.start = next(s.source.maxLSN)
	case "lsn":
		s.source.touch()
		s.source.capture()
		s.start = pick(s.random, s.source.history...).lsn
		startFrom = s.start
	}
	s.readers.start(startFrom)
	s.await("the first checkpoint", func() bool { return len(s.cache.checkpoints()) == 2 })
}

// upgrade lets the release work, and replaces it at some moment. It meets no other fault, since it has known flaws.
func (s *schedule) upgrade(connect string) {
	for range s.random.IntN(4) {
		s.stepWith(pick(s.random, s.config.moments()...), goesOn, nothingMore)
	}
	s.stepWith(pick(s.random, s.config.moments()...), goesOn, action{name: "upgrade", do: func(s *schedule) bool {
		s.readers.killAll()
		s.readers.connect = connect
		return true
	}})
	// The release stores no recovery fork, so a restore could go unseen until its successor has written.
	s.settle()
}

// step does one thing at one moment, and lets the product's request at that moment end in one way.
func (s *schedule) step() {
	at, then, action := pick(s.random, s.config.moments()...), pick(s.random, outcomes...), pickAction(s.random, s.config.actions())
	// Nothing but the check behind the rows sees this one, and chance alone would make it rare.
	if s.random.IntN(25) == 0 {
		at, then, action = atRow, goesOn, cleanUpAll
	}
	s.stepWith(at, then, action)
}

func (s *schedule) stepWith(at moment, then outcome, action action) {
	skip, pause := s.random.IntN(at.spread), time.Duration(s.random.IntN(60))*time.Millisecond
	s.journal.note("step: %s %s, which then %s", action.name, at.name, then)

	sprung := s.trap.set(at, skip)
	s.source.work(1 + s.random.IntN(4))
	if !s.captureStalled {
		s.source.capture()
	}
	select {
	case release := <-sprung:
		s.journal.add("held "+at.name+", which then "+string(then), 1)
		defer func() { release <- then }()
	case <-time.After(at.wait + pause):
		s.trap.clear()
	}
	if action.do(s) {
		s.journal.add(action.name, 1)
	}
	s.readers.tend()
}

// settle ends every fault, waits until the checkpoint says that all is delivered, and holds it to that.
func (s *schedule) settle() {
	s.captureStalled = false
	s.cache.down.Store(false)
	s.wire.mend()
	if s.postgres != nil {
		s.acceptRows()
	}
	s.source.touch()
	s.source.capture()
	s.journal.note("settling at %s", s.source.maxLSN)
	for _, command := range s.commands {
		s.finish(command)
	}
	s.commands = nil
	s.awaitCheckpoint()

	// A table that has no further change shows its loss only when the input next asks, within a minute.
	if s.copyWentBack && !s.copyDamaged {
		s.await("the copy to catch up again", func() bool {
			time.Sleep(time.Second) // each look costs a connection
			return s.store.check(s.evidence()) == nil
		})
		s.awaitCheckpoint()
	}
	if s.copyDamaged {
		s.verify("--repair")
		s.awaitCheckpoint()
	}
	must(s.store.check(s.evidence()))
	if s.postgres != nil {
		s.verify()
	}
}

func (s *schedule) awaitCheckpoint() {
	s.await("the checkpoint to reach "+s.source.maxLSN, func() bool {
		copies := s.cache.checkpoints()
		isBehind := func(c checkpoint) bool {
			return s.cache.hasRequestFor(c) || !c.isAt(s.source.maxLSN, s.source.maxTime) || !c.namesAll(s.source.tables)
		}
		return len(copies) == 2 && !slices.ContainsFunc(copies, isBehind)
	})
}

func (s *schedule) evidence() evidence {
	keptFrom := map[string]string{}
	for _, t := range s.source.tables {
		keptFrom[t.name] = s.source.keptFrom(t)
	}
	return evidence{
		config: s.config, start: s.start, tables: s.source.tables, history: s.source.history,
		keptFrom: keptFrom, causes: s.causes, restore: s.restore, undone: s.undone, stops: s.readers.gapStops,
	}
}

func (s *schedule) await(what string, holds func() bool) {
	began, lastArrival, arrived := time.Now(), time.Now(), int64(0)
	for ; !holds(); time.Sleep(poll) {
		s.readers.tend()
		if count := s.wire.requests.Load(); count > arrived {
			lastArrival, arrived = time.Now(), count
		}
		if time.Since(lastArrival) > patience || time.Since(began) > longestWait {
			must(errors.New("waited in vain for " + what))
		}
	}
}

func pick[T any](random *rand.Rand, choices ...T) T { return choices[random.IntN(len(choices))] }

// journal is a schedule's story, and its tally.
type journal struct {
	began time.Time
	mu    sync.Mutex
	text  strings.Builder
	tally Tally
}

func (j *journal) note(format string, args ...any) {
	j.mu.Lock()
	defer j.mu.Unlock()
	fmt.Fprintf(&j.text, "%6.3f %.1500s\n", time.Since(j.began).Seconds(), fmt.Sprintf(format, args...))
}

func (j *journal) add(name string, count int) {
	j.mu.Lock()
	defer j.mu.Unlock()
	j.tally[name] += count
}

func (j *journal) String() string {
	j.mu.Lock()
	defer j.mu.Unlock()
	return j.text.String()
}
