package campaign

import (
	"math/rand/v2"
	"slices"
	"syscall"
	"time"
)

// action is something that happens to a pipeline. It reports false if it had nothing to act on.
type action struct {
	name   string
	weight int
	do     func(*schedule) bool
}

var nothingMore = action{"nothing more", 6, func(*schedule) bool { return true }}

var cleanUpAll = action{"cleanup of every table, up to the max LSN", 1, func(s *schedule) bool {
	for _, t := range s.source.tables {
		s.cleanUp(t, s.source.maxLSN)
	}
	return true
}}

var actions = []action{
	nothingMore,
	{"kill -9", 5, func(s *schedule) bool { return s.readers.signal(syscall.SIGKILL) }},
	{"SIGTERM", 2, func(s *schedule) bool { return s.readers.signal(syscall.SIGTERM) }},
	{"all connections cut", 2, (*schedule).cutConnections},
	{"reader frozen and deposed", 1, (*schedule).depose},
	{"output outage begun or ended", 1, func(s *schedule) bool { s.wire.down.Store(!s.wire.down.Load()); return true }},
	{"cache outage begun or ended", 1, func(s *schedule) bool { s.cache.down.Store(!s.cache.down.Load()); return true }},
	{"capture stalled or resumed", 1, func(s *schedule) bool { s.captureStalled = !s.captureStalled; return true }},
	{"cleanup of one table, anywhere", 2, (*schedule).cleanUpAnywhere},
	cleanUpAll,
	{"cleanup up to the checkpoint", 3, (*schedule).cleanUpBehind},
	{"second instance, or first dropped", 3, (*schedule).switchOver},
	{"instance re-created", 1, (*schedule).recreate},
	{"column widened", 2, func(s *schedule) bool { return s.source.widen(pick(s.random, s.source.tables...)) }},
	{"restore", 4, (*schedule).backUpOrRestore},
	{"reload of a table, or of some rows", 2, (*schedule).reload},
	{"writer holding locks", 1, func(s *schedule) bool { s.source.transact(400 * time.Millisecond); return true }},
	{"idle hour", 1, (*schedule).idle},
}

func pickAction(random *rand.Rand, actions []action) action {
	var weighted []action
	for _, each := range actions {
		weighted = append(weighted, slices.Repeat([]action{each}, each.weight)...)
	}
	return pick(random, weighted...)
}

func (s *schedule) cutConnections() bool {
	s.source.server.DropConnections()
	s.source.reconnect()
	return true
}

// depose has the standby take over from a reader that then goes on where it was.
func (s *schedule) depose() bool {
	if !s.config.standby {
		return false
	}
	thaw := s.readers.freezeActive()
	defer thaw()
	before := s.cache.tenure()
	s.cutConnections()
	for deadline := time.Now().Add(6 * time.Second); s.cache.tenure() == before && time.Now().Before(deadline); {
		time.Sleep(20 * time.Millisecond)
	}
	// The successor gets a little ahead.
	time.Sleep(200 * time.Millisecond)
	return s.cache.tenure() != before
}

func (s *schedule) reload() bool {
	s.cache.request(pick(s.random, s.source.tables...).name, pick(s.random, "", "n % 2 = 0"))
	return true
}

func (s *schedule) idle() bool {
	s.source.capture()
	s.source.server.AdvanceClock(time.Hour)
	s.source.capture()
	return true
}

func (s *schedule) cleanUpAnywhere() bool {
	t, back := pick(s.random, s.source.tables...), pick(s.random, 0, 0, 1, 3, 6)
	return s.cleanUp(t, s.source.commitBelow(s.source.maxLSN, back))
}

// cleanUpBehind goes as far as it can without passing anything that is needed.
func (s *schedule) cleanUpBehind() (done bool) {
	for _, t := range s.source.tables {
		// A cache that was emptied has no position.
		if position := s.cache.position(t.name); position != "" {
			done = s.cleanUp(t, s.source.commitBelow(position, 0)) || done
		}
	}
	return done
}

func (s *schedule) cleanUp(t *table, below string) bool {
	if below == "" {
		return false
	}
	s.losesBelow(t, below)
	s.source.cleanUp(t, below)
	return true
}

// losesBelow records that a table's changes below an LSN are about to go.
func (s *schedule) losesBelow(t *table, lsn string) {
	if s.cache.position(t.name) < lsn {
		s.causes[t.name] = append(s.causes[t.name], cause{below: lsn})
	}
}

func (s *schedule) switchOver() bool {
	t, addColumn := pick(s.random, s.source.tables...), s.random.IntN(3) == 0
	if len(t.instances) == 1 {
		s.source.addInstance(t, addColumn)
		return true
	}
	s.losesBelow(t, s.source.startOf(t.instances[1]))
	s.source.dropOldestInstance(t)
	return true
}

func (s *schedule) recreate() bool {
	t, unrecorded := pick(s.random, s.source.tables...), s.random.IntN(3)
	name := t.instances[0]
	s.readers.expectMissingInstance()
	for len(t.instances) > 0 {
		s.source.dropOldestInstance(t)
	}
	s.source.work(unrecorded)
	// The server tells instances of one name apart by their time of creation.
	s.source.server.AdvanceClock(time.Second)
	s.source.enable(t, name)
	s.causes[t.name] = append(s.causes[t.name], cause{below: next(s.source.startOf(name))})
	return true
}

// backUpOrRestore restores at most once for a witness, so that each gap notice has one restore to answer for.
func (s *schedule) backUpOrRestore() bool {
	switch {
	case s.config.losesCache, s.restore != nil:
		return false
	case s.source.backup == nil:
		s.source.backUp()
		return false
	}
	s.readers.expectMissingInstance()
	if s.config.destination == Witness {
		s.restore = &restore{
			fork: s.source.backup.maxLSN, kept: len(s.source.backup.history),
			receivedBefore: len(s.sink.messages()), stopsBefore: len(s.readers.gapStops), stored: map[string]string{},
		}
		for _, t := range s.source.tables {
			s.restore.stored[t.name] = s.cache.position(t.name)
		}
	}
	s.undone = append(s.undone, s.source.restore()...)
	return true
}
