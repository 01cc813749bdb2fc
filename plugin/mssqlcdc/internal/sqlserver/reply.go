package sqlserver

import (
	"cmp"
	"context"
	"database/sql/driver"
	"errors"
	"fmt"
	"io"

	mssql "github.com/microsoft/go-mssqldb"

	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/lsn"
)

// reply walks the result sets of one request. After a failure it yields nothing more.
type reply struct {
	rows   *mssql.Rows
	values []driver.Value
	// failed is the driver's error, and malformed our own complaint about what arrived.
	failed, malformed error
	// brake is that of the connection, if the rows may be huge.
	brake *brake
}

// query sends one request and hands the reply to read, positioned before the
// first row. What read leaves of it is skipped.
func query(ctx context.Context, conn *mssql.Conn, text string, args []driver.NamedValue, read func(*reply) error) error {
	statement, err := conn.PrepareContext(ctx, text)
	if err != nil {
		return classify(err)
	}
	// A session ends by cutting its sockets. The driver's reader then fails and
	// exits, whereas one that is cancelled on a cut socket would be left behind.
	rows, err := statement.(*mssql.Stmt).QueryContext(context.WithoutCancel(ctx), args)
	if err != nil {
		return classify(err)
	}
	r := &reply{rows: rows.(*mssql.Rows), values: make([]driver.Value, len(rows.Columns()))}
	objection := read(r)
	// A statement's error may be reported only behind the results of later ones.
	for r.nextSet() {
	}
	if err := cmp.Or(r.failed, rows.Close()); err != nil {
		return classify(err)
	}
	return cmp.Or(r.malformed, objection)
}

func (r *reply) fetch() bool {
	if r.failed != nil {
		return false
	}
	if r.atHugeRow() {
		clear(r.values) // or it would stay in memory beside the next
		r.brake.release()
	}
	err := r.rows.Next(r.values)
	if err == nil && r.brake != nil {
		r.brake.afterRow()
	}
	if err != io.EOF { //nolint:errorlint // a wrapped io.EOF is a cut connection, not the end of the rows
		r.failed = err
	}
	return err == nil
}

func (r *reply) atHugeRow() bool { return r.brake != nil && r.brake.applied }

// next moves to the next row of the current result set.
func (r *reply) next() bool { return r.malformed == nil && r.fetch() }

// nextSet skips the rest of the current result set and moves to the following one.
func (r *reply) nextSet() bool {
	for r.fetch() {
	}
	if r.failed != nil || r.rows.NextResultSet() != nil {
		return false
	}
	r.values = make([]driver.Value, len(r.rows.Columns()))
	return true
}

// needSet and needRow move on to something that the request always returns.
func (r *reply) needSet() { r.need(r.nextSet()) }
func (r *reply) needRow() { r.need(r.next()) }

func (r *reply) need(arrived bool) {
	if !arrived {
		r.complain(errors.New("the server's reply ended early"))
	}
}

func (r *reply) complain(err error) { r.malformed = cmp.Or(r.malformed, err) }

// ok reports whether what was read so far can be believed.
func (r *reply) ok() bool { return r.failed == nil && r.malformed == nil }

// field returns column i of the current row, and the zero value for NULL.
func field[T any](r *reply, i int) (value T) {
	if i >= len(r.values) {
		r.complain(fmt.Errorf("the server's reply has no column %d", i+1))
		return value
	}
	value, ok := r.values[i].(T)
	if !ok && r.values[i] != nil {
		r.complain(fmt.Errorf("column %d of the server's reply is a %T, not a %T", i+1, r.values[i], value))
	}
	return value
}

// lsn returns column i of the current row, and the zero LSN for NULL.
func (r *reply) lsn(i int) (l lsn.LSN) {
	raw := field[[]byte](r, i)
	copy(l[:], raw)
	if raw != nil && len(raw) != len(l) {
		r.complain(fmt.Errorf("the server sent an LSN of %d bytes", len(raw)))
	}
	return l
}

func arg[T string | int64 | []byte](name string, value T) driver.NamedValue {
	return driver.NamedValue{Name: name, Value: value}
}

// lsnArg packs any number of LSNs into one parameter, since a request takes only 2,100.
func lsnArg(name string, lsns ...lsn.LSN) driver.NamedValue {
	packed := make([]byte, 0, len(lsns)*len(lsn.LSN{}))
	for _, l := range lsns {
		packed = append(packed, l[:]...)
	}
	return arg(name, packed)
}

func args(values ...driver.NamedValue) []driver.NamedValue { return values }
