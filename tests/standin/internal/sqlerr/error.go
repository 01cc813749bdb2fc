// Package sqlerr holds the errors that the stand-in sends to its clients.
//
// The interpreter raises them with panic and stops them with Catch at the edge of a statement, as
// text/template does, so that compiled expressions can return a bare value.
package sqlerr

import "fmt"

// Reach says how much work an error abandons.
type Reach uint8

// Each reach includes those before it.
const (
	EndsStatement Reach = iota
	EndsBatch
	EndsTransaction
	EndsConnection
)

// Error is one SQL Server message.
type Error struct {
	Number       int32
	Class, State uint8
	Message      string
	Reach        Reach
}

func (e *Error) Error() string { return fmt.Sprintf("%s (%d)", e.Message, e.Number) }

// Level sets the class and state, which are otherwise 16 and 1.
func (e *Error) Level(class, state uint8) *Error {
	e.Class, e.State = class, state
	return e
}

// Statement makes an error after which the batch goes on.
func Statement(number int32, format string, args ...any) *Error {
	return newError(EndsStatement, number, fmt.Sprintf(format, args...))
}

// Batch makes an error that ends the batch.
func Batch(number int32, format string, args ...any) *Error {
	return newError(EndsBatch, number, fmt.Sprintf(format, args...))
}

// Transaction makes an error that ends the batch and rolls back, as a failed conversion does.
func Transaction(number int32, format string, args ...any) *Error {
	return newError(EndsTransaction, number, fmt.Sprintf(format, args...))
}

// Unmodelled refuses something that a real server may well accept.
func Unmodelled(format string, args ...any) *Error {
	return Batch(50000, "The stand-in does not model %s.", fmt.Sprintf(format, args...))
}

func newError(reach Reach, number int32, message string) *Error {
	return &Error{Number: number, Class: 16, State: 1, Message: message, Reach: reach}
}

// Catch runs f and returns the error that it raised, if any. Other panics pass through.
func Catch(f func()) (raised *Error) {
	defer func() {
		switch r := recover().(type) {
		case nil:
		case *Error:
			raised = r
		default:
			panic(r)
		}
	}()
	f()
	return nil
}
