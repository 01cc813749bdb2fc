// Package logging is the input's view of the host's logger.
package logging

import (
	"fmt"
	"sync"
)

// Logger is the part of the host's logger that the input uses.
type Logger interface {
	Debugf(format string, args ...any)
	Infof(format string, args ...any)
	Warnf(format string, args ...any)
}

// Once is a Logger that leaves out the lines that it has logged before.
// It is for what every session would find again, such as a column that is not captured.
type Once struct {
	log    Logger
	logged sync.Map
}

// NewOnce returns a Once that writes to log.
func NewOnce(log Logger) *Once { return &Once{log: log} }

// Debugf implements Logger.
func (o *Once) Debugf(format string, args ...any) { o.write(o.log.Debugf, format, args) }

// Infof implements Logger.
func (o *Once) Infof(format string, args ...any) { o.write(o.log.Infof, format, args) }

// Warnf implements Logger.
func (o *Once) Warnf(format string, args ...any) { o.write(o.log.Warnf, format, args) }

func (o *Once) write(logf func(string, ...any), format string, args []any) {
	line := fmt.Sprintf(format, args...)
	if _, before := o.logged.LoadOrStore(line, true); !before {
		logf("%s", line)
	}
}
