package sqlserver

import (
	"context"
	"database/sql/driver"
	"fmt"
	"strings"

	mssql "github.com/microsoft/go-mssqldb"
)

// longTextBytes is where a text is worth preparing. A poll's reaches it at about 40 tables, and 2 MB at 10,000.
const longTextBytes = 8 << 10

// repeated is a request that is sent again and again with the same text.
type repeated struct {
	// parameters declares them, in the order of their values.
	parameters, text string
}

// askRepeated is ask for a text that may be long. Each connection is sent such a text once, and from then on only its handle.
func askRepeated(ctx context.Context, p pool, request *repeated, args []driver.NamedValue, read func(*reply) error) error {
	// A shared connection outlasts its clients, and would gather the handles of all of them.
	if len(request.text) < longTextBytes || p.loan != nil {
		return ask(ctx, p, request.text, args, read)
	}
	return p.server.repeatWhileBlocked(ctx, always, func() error {
		return p.lend(ctx, func(conn connection) (err error) {
			handle, prepared := conn.handles[request]
			if !prepared {
				if handle, err = request.prepare(ctx, conn.Conn, p.server.preamble()); err != nil {
					return err
				}
				conn.handles[request] = handle
			}
			return query(ctx, conn.Conn, p.server.preamble()+executeCall(handle, args), nil, read)
		})
	})
}

// prepare returns a handle, which lasts as long as the connection.
func (request *repeated) prepare(ctx context.Context, conn *mssql.Conn, preamble string) (handle int64, err error) {
	parameters := "NULL"
	if request.parameters != "" {
		parameters = QuoteText(request.parameters)
	}
	text := fmt.Sprintf("%sDECLARE @handle int; EXEC sys.sp_prepare @handle OUTPUT, %s, %s; SELECT @handle;", preamble, parameters, QuoteText(request.text))
	err = query(ctx, conn, text, nil, func(r *reply) error {
		// The server may first describe the text's result, by a set without rows.
		for r.ok() && !r.next() {
			r.needSet()
		}
		handle = field[int64](r, 0)
		return nil
	})
	return handle, err
}

// executeCall takes bytes and integers. It spells them out, since the procedure is documented only for use outside sp_executesql.
func executeCall(handle int64, args []driver.NamedValue) string {
	var call strings.Builder
	fmt.Fprintf(&call, "EXEC sys.sp_execute %d", handle)
	for _, arg := range args {
		if bytes, ok := arg.Value.([]byte); ok {
			fmt.Fprintf(&call, ", 0x%X", bytes)
		} else {
			fmt.Fprintf(&call, ", %d", arg.Value)
		}
	}
	return call.String() + ";"
}
