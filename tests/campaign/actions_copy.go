package campaign

import (
	"fmt"
	"slices"
)

// copyActions happen only where the check is of a copy, and not of each message's cause.
var copyActions = []action{
	{"destination silent, or answering again", 1, func(s *schedule) bool { s.wire.silent.Store(!s.wire.silent.Load()); return true }},
	{"destination's connections cut", 1, func(s *schedule) bool { s.wire.cutAll(); return true }},
	{"reset to a snapshot", 1, (*schedule).reset},
}

var postgresActions = []action{
	{"Postgres gone back", 9, (*schedule).backUpOrRestorePostgres},
	{"Postgres refusing rows", 2, (*schedule).refuseRows},
	{"rows damaged in Postgres", 2, (*schedule).damageRows},
	{"table renamed", 1, func(s *schedule) bool { s.source.rename(pick(s.random, s.source.tables...)); return true }},
	{"verify --repair begun", 2, (*schedule).beginRepair},
}

var cacheActions = []action{
	{"cache emptied", 2, (*schedule).emptyCache},
	{"cache gone back", 9, (*schedule).backUpOrRestoreCache},
}

func (c config) actions() []action {
	possible := actions
	if c.destination != Witness {
		possible = slices.Concat(possible, copyActions)
	}
	if c.destination.isPostgres() {
		possible = slices.Concat(possible, postgresActions)
	}
	if c.losesCache {
		possible = slices.Concat(possible, cacheActions)
	}
	return possible
}

// reset can fail, since other faults may be under way.
func (s *schedule) reset() bool {
	s.readers.killAll()
	return s.finish(s.readers.command("reset", "--to", "snapshot", "--yes", "--table", "dbo."+pick(s.random, s.source.tables...).name)) == 0
}

func (s *schedule) backUpOrRestorePostgres() bool {
	if !s.postgres.hasBackup {
		s.postgres.backUp()
		return false
	}
	s.postgres.restore()
	s.copyWentBack = true
	return true
}

func (s *schedule) refuseRows() bool {
	t := pick(s.random, s.source.tables...)
	return s.postgres.tamper("ALTER TABLE dbo.%s DROP CONSTRAINT IF EXISTS picky, ADD CONSTRAINT picky CHECK (n %% 3 <> 0) NOT VALID", t.name)
}

// acceptRows goes through all tables, since a restore can bring a constraint back.
func (s *schedule) acceptRows() {
	for _, t := range s.source.tables {
		s.await("a turn to alter "+t.name, func() bool {
			return s.postgres.tamper("ALTER TABLE IF EXISTS dbo.%s DROP CONSTRAINT IF EXISTS picky", t.name)
		})
	}
}

func (s *schedule) damageRows() bool {
	t, remainder := pick(s.random, s.source.tables...), s.random.IntN(3)
	done := s.postgres.tamper("DELETE FROM dbo.%s WHERE n %% 3 = %d", t.name, remainder)
	s.copyDamaged = s.copyDamaged || done
	return done
}

func (s *schedule) beginRepair() bool {
	s.commands = append(s.commands, s.readers.command("verify", "--repair", "--wait", "10s"))
	return true
}

// verify is for a pipeline that has caught up and has no faults left.
func (s *schedule) verify(flags ...string) {
	command := s.readers.command("verify", flags...)
	if code := s.finish(command); code != 0 {
		must(fmt.Errorf("verify %v exited with %d: %s", flags, code, command.lastLine))
	}
}

// finish waits for a command. The capture job goes on meanwhile, since verify waits for its scans.
func (s *schedule) finish(command *process) (code int) {
	for !command.hasExited() {
		s.source.capture()
		command.wait(poll)
	}
	const fault, differs = 1, 3
	code = command.ProcessState.ExitCode()
	if code != 0 && code != fault && code != differs {
		must(fmt.Errorf("%s exited with %d: %s", command.name, code, command.lastLine))
	}
	return code
}

// emptyCache ends the readers too. One that went on would write the checkpoint again.
func (s *schedule) emptyCache() bool {
	s.readers.killAll()
	s.readers.expectMissingInstance()
	s.cache.replace(map[string]string{})
	s.cacheBackup = nil // it has the old checkpoint, which the copy refuses once a new one has taken over
	return true
}

func (s *schedule) backUpOrRestoreCache() bool {
	if s.cacheBackup == nil {
		s.cacheBackup = s.cache.content()
		return false
	}
	s.readers.killAll()
	s.cache.replace(s.cacheBackup)
	s.cacheBackup = nil
	return true
}
