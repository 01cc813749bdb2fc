package sqlserver

import "time"

// scanPatiences is how many times its patience the scan of a whole table may be silent: ten minutes by default.
const scanPatiences = 40

// scan is a request that can rightly send nothing for long, as when it waits for a writer's lock, and that could only start over.
// The other connections keep their patience, so a server that has really gone still ends the session soon.
type scan struct {
	server *Server
	source *Source
}

// scanning returns the pool for a request that scans a source's table.
func (p pool) scanning(s *Source) pool {
	p.scan = &scan{p.server, s}
	return p
}

func (s *scan) longestWait() time.Duration { return scanPatiences * s.server.patience.base }

// warn is called once the scan has been silent for as long as any other request may be.
func (s *scan) warn() {
	if s.server.Warnf == nil {
		return
	}
	s.server.Warnf("%s.%s: a scan of the table has sent nothing for %s. If a writer's lock is in its way, sys.dm_exec_requests shows the blocking session. "+
		"It waits for up to %s, and then starts over.", s.source.Schema, s.source.Table, s.server.patience.base, s.longestWait())
}
