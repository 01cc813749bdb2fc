// Package stop holds the error that ends an input for good. Every other error
// is retried.
package stop

import (
	"errors"
	"fmt"
)

// Error gives the cause and the remedy in one line, for the person on call.
type Error struct {
	Reason string
	// PossibleLoss tells that changes may be missing, as opposed to a fault of the set-up.
	PossibleLoss bool
}

func (e *Error) Error() string { return e.Reason }

// Faultf reports something that waiting cannot mend.
func Faultf(format string, args ...any) error {
	return &Error{Reason: fmt.Sprintf(format, args...)}
}

// Lossf reports that going on could skip changes.
func Lossf(format string, args ...any) error {
	return &Error{Reason: fmt.Sprintf(format, args...), PossibleLoss: true}
}

// Is reports whether err ends the input.
func Is(err error) bool {
	_, ends := errors.AsType[*Error](err)
	return ends
}

// IsLoss reports whether err ends the input because changes may be missing.
func IsLoss(err error) bool {
	stopped, ends := errors.AsType[*Error](err)
	return ends && stopped.PossibleLoss
}
