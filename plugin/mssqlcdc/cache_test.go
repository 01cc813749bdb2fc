package mssqlcdc

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
)

type markedError struct {
	error
	unreachable bool
}

func (m markedError) Unreachable() bool { return m.unreachable }
func (m markedError) Unwrap() error     { return m.error }

func TestOnlyACacheThatMayComeBackIsWaitedFor(t *testing.T) {
	refused := &net.OpError{Op: "dial", Err: syscall.ECONNREFUSED}
	for err, want := range map[error]bool{
		fmt.Errorf("connecting: %w", refused):                                     true,
		&net.DNSError{IsNotFound: true}:                                           true,
		context.DeadlineExceeded:                                                  true,
		markedError{errors.New("starting up"), true}:                              true,
		markedError{refused, false}:                                               false,
		&net.OpError{Op: "remote error", Err: errors.New("tls: bad certificate")}: false,
		&fs.PathError{Op: "open", Err: syscall.ENOENT}:                            false,
		errors.New("wrong password"):                                              false,
	} {
		assert.Equal(t, want, isUnreachable(err), err)
	}
}
