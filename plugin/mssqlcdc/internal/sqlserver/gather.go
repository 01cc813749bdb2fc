package sqlserver

import (
	"context"
	"database/sql/driver"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"

	mssql "github.com/microsoft/go-mssqldb"
)

// Small requests about many tables spend their time on round trips: four connections, 50 ms away, manage 80 a second.
// So those that would have to wait for a connection go to the server together, each as its own call of sp_executesql.

const (
	// mostGathered keeps a request far below the limit of 2,100 parameters.
	mostGathered = 32
	fewGathered  = 8
)

// ErrApart tells that a read went along with others, and that one of them failed. Its rows do not count.
// Made again through a Client that does not gather, it gets an answer or an error of its own.
var ErrApart = errors.New("the read must be made again by itself")

// Gathering returns a Client on the same connections, whose requests go together while there are more of them than connections.
func (c *Client) Gathering() *Client {
	gathering := *c
	gathering.readers.gatherer, gathering.side.gatherer = c.readGatherer, c.sideGatherer
	return &gathering
}

// AtOnce returns how many of `count` tables to describe side by side: enough to fill every connection's request, unless they are few.
func AtOnce(connections, count int) int {
	if count <= mostGathered {
		return connections
	}
	return 2 * connections * mostGathered
}

// gatherer holds the requests that wait for one of a pool's connections.
type gatherer struct {
	slots chan struct{}
	// mu guards waiting.
	mu      sync.Mutex
	waiting []*part
}

func newGatherer(slots int) *gatherer { return &gatherer{slots: make(chan struct{}, slots)} }

// part is one request among others. Whichever goroutine sends it also calls read.
type part struct {
	text string
	args []driver.NamedValue
	read func(*reply) error
	done chan error
}

// gather sends a request through `alone` if a connection is free, and else along with others. Then it can fail with ErrApart.
func (p pool) gather(ctx context.Context, own *part, alone func(pool) error) error {
	g := p.gatherer
	p.gatherer = nil
	select {
	case g.slots <- struct{}{}:
		defer g.free()
		return alone(p)
	default:
	}

	own.done = make(chan error, 1)
	g.add(own)
	select {
	case err := <-own.done:
		return err
	case g.slots <- struct{}{}:
	}
	parts := g.take(own)
	if len(parts) == 1 {
		defer g.free()
		return alone(p)
	}
	if len(parts) > 1 {
		err := p.sendTogether(ctx, parts)
		for _, each := range parts {
			each.done <- err
		}
	}
	g.free()
	return <-own.done
}

func (g *gatherer) free() { <-g.slots }

func (g *gatherer) add(p *part) {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.waiting = append(g.waiting, p)
}

// take returns `own` and those that have waited longest, or none if another goroutine has taken `own`.
func (g *gatherer) take(own *part) []*part {
	g.mu.Lock()
	defer g.mu.Unlock()
	i := slices.Index(g.waiting, own)
	if i < 0 {
		return nil
	}
	g.waiting = slices.Delete(g.waiting, i, i+1)
	// A share is left for each of the other connections, unless that would make more round trips of a few requests.
	others := min(len(g.waiting), max(len(g.waiting)/cap(g.slots), fewGathered), mostGathered-1)
	parts := append([]*part{own}, g.waiting[:others]...)
	g.waiting = slices.Delete(g.waiting, 0, others)
	return parts
}

// endOfPart names the one column of the result that follows each part's own.
const endOfPart = "end_of_part"

// sendTogether returns what holds for every part. The server does not say whose statement has failed, so none counts unless all have worked.
func (p pool) sendTogether(ctx context.Context, parts []*part) error {
	var text strings.Builder
	var values []driver.NamedValue
	for i, each := range parts {
		values = each.writeCall(&text, values)
		fmt.Fprintf(&text, "SELECT %d AS %s;\n", i, endOfPart)
	}
	err := askForRows(ctx, p, text.String(), values, func(r *reply) error {
		for i, each := range parts {
			if i > 0 {
				r.needSet()
			}
			if err := each.read(r); err != nil {
				return err
			}
			r.skipToEndOfPart(i)
			if !r.ok() {
				break
			}
		}
		return nil
	})
	// A connection that is lost must end the session, since a restore is one way to lose it.
	if err == nil || IsUnavailable(err) && !Blocked(err) {
		return err
	}
	return ErrApart
}

func (r *reply) skipToEndOfPart(number int) {
	for r.ok() && (len(r.values) != 1 || r.rows.Columns()[0] != endOfPart) {
		r.needSet()
	}
	r.needRow()
	r.need(field[int64](r, 0) == int64(number))
}

// writeCall adds the part's text and arguments to `values`. As parameters they leave the outer text the same for all tables,
// and the inner one as it is when sent alone, so the server compiles nothing new.
func (p *part) writeCall(text *strings.Builder, values []driver.NamedValue) []driver.NamedValue {
	pass := func(value driver.Value) string {
		name := fmt.Sprint("p", len(values))
		values = append(values, driver.NamedValue{Name: name, Value: value})
		return ", @" + name
	}
	var declarations []string
	call := "EXEC sys.sp_executesql" + strings.TrimPrefix(pass(mssql.NVarCharMax(p.text)), ",")
	var passed string
	for _, arg := range p.args {
		switch value := arg.Value.(type) {
		case []byte:
			declarations, passed = append(declarations, fmt.Sprintf("@%s varbinary(%d)", arg.Name, len(value))), passed+pass(value)
		case string:
			declarations, passed = append(declarations, "@"+arg.Name+" nvarchar(4000)"), passed+pass(mssql.NVarCharMax(value))
		default:
			declarations, passed = append(declarations, "@"+arg.Name+" bigint"), passed+pass(value)
		}
	}
	if len(declarations) > 0 {
		call += ", " + QuoteText(strings.Join(declarations, ",")) + passed
	}
	text.WriteString(call + ";\n")
	return values
}
