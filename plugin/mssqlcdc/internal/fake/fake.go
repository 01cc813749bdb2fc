// Package fake has what the tests of the input's packages share in place of a server and a logger.
package fake

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/change"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/lsn"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/sqlserver"
)

// LSN returns the LSN with a number.
func LSN(n int) lsn.LSN { return lsn.LSN{7: byte(n >> 16), 8: byte(n >> 8), 9: byte(n)} }

// History is cdc.lsn_time_mapping, in the order of commits. It is a timeline.Server.
type History []sqlserver.Commit

// Head implements timeline.Server.
func (h History) Head(context.Context, lsn.LSN) (sqlserver.Commit, bool, error) {
	return h.upTo(lsn.Last), false, nil
}

// Commits implements timeline.Server.
func (h History) Commits(_ context.Context, from, to lsn.LSN, limit int) (found []sqlserver.Commit, _ error) {
	for _, commit := range h {
		if len(found) < limit && !commit.LSN.Less(from) && !to.Less(commit.LSN) {
			found = append(found, commit)
		}
	}
	return found, nil
}

// CommitsUpTo implements timeline.Server.
func (h History) CommitsUpTo(_ context.Context, lsns ...lsn.LSN) (found []sqlserver.Commit, _ error) {
	for _, at := range lsns {
		found = append(found, h.upTo(at))
	}
	return found, nil
}

func (h History) upTo(at lsn.LSN) sqlserver.Commit {
	for _, commit := range slices.Backward(h) {
		if !at.Less(commit.LSN) {
			return commit
		}
	}
	return sqlserver.Commit{}
}

// LastCommitBefore implements timeline.Server. Like the server, it goes by clock readings alone.
func (h History) LastCommitBefore(_ context.Context, clock time.Time) (lsn.LSN, error) {
	var last sqlserver.Commit
	for _, commit := range h {
		if commit.Clock.Before(clock) && !commit.Clock.Before(last.Clock) {
			last = commit
		}
	}
	return last.LSN, nil
}

// Source describes dbo.<table>, with the int columns id and v. The first `keyColumns` of them are its key.
func Source(table string, keyColumns int) *sqlserver.Source {
	source := &sqlserver.Source{Instance: sqlserver.Instance{Name: "dbo_" + table, Schema: "dbo", Table: table}, Path: sqlserver.ChangeTable}
	for i, name := range []string{"id", "v"} {
		column := sqlserver.Column{Column: change.Column{Name: name, Type: change.Type{Base: "int"}}, ID: int64(i + 1), Ordinal: i + 1, Index: i}
		source.Columns = append(source.Columns, column)
		if i < keyColumns {
			source.Key, source.KeyColumns = append(source.Key, name), append(source.KeyColumns, column)
		}
	}
	return source
}

// Log is a logging.Logger that keeps each line, behind its level.
type Log struct {
	// mu guards lines.
	mu    sync.Mutex
	lines []string
}

// Debugf implements logging.Logger.
func (l *Log) Debugf(format string, args ...any) { l.add("debug: "+format, args) }

// Infof implements logging.Logger.
func (l *Log) Infof(format string, args ...any) { l.add("info: "+format, args) }

// Warnf implements logging.Logger.
func (l *Log) Warnf(format string, args ...any) { l.add("warn: "+format, args) }

func (l *Log) add(format string, args []any) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.lines = append(l.lines, fmt.Sprintf(format, args...))
}

// Take returns the lines since its last call.
func (l *Log) Take() string {
	l.mu.Lock()
	defer l.mu.Unlock()
	text := strings.Join(l.lines, "\n")
	l.lines = nil
	return text
}

// Cache is a checkpoint.Cache for one goroutine at a time.
type Cache map[string][]byte

// Get implements checkpoint.Cache.
func (c Cache) Get(_ context.Context, key string) ([]byte, bool, error) {
	value, found := c[key]
	return value, found, nil
}

// Set implements checkpoint.Cache.
func (c Cache) Set(_ context.Context, key string, value []byte) error {
	c[key] = value
	return nil
}

// Add implements checkpoint.Cache.
func (c Cache) Add(_ context.Context, key string, value []byte) error {
	if _, found := c[key]; !found {
		c[key] = value
	}
	return nil
}

// Delete implements checkpoint.Cache.
func (c Cache) Delete(_ context.Context, key string) error {
	delete(c, key)
	return nil
}
