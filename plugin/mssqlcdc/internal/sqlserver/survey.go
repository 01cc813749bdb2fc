package sqlserver

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/lsn"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/window"
)

// Survey asks about many instances in one round trip, with statements whose
// text never changes, so that the server compiles them once.
type Survey struct {
	client     *Client
	sources    []*Source
	mins, busy repeated
}

// Survey prepares the statements for a fixed list of sources. Its methods take
// and return one element for each.
func (c *Client) Survey(sources []*Source) *Survey {
	names := make([]string, len(sources))
	var probes strings.Builder
	for i, source := range sources {
		names[i] = fmt.Sprintf("(%d, %s)", i, QuoteText(source.Name))
		fmt.Fprintf(&probes, "SET @from = SUBSTRING(@bounds, @step * %d + 1, 10); IF @from <= @to IF EXISTS (SELECT 1 FROM %s) SELECT %d;\n",
			i, source.changeRows(), i)
	}
	mins := "SELECT v.i, sys.fn_cdc_get_min_lsn(v.name) FROM (VALUES " + strings.Join(names, ", ") + ") AS v (i, name);"
	return &Survey{
		client:  c,
		sources: sources,
		mins:    repeated{text: mins},
		busy: repeated{
			parameters: "@bounds varbinary(max), @step int, @to binary(10)",
			text:       "SET NOCOUNT ON; DECLARE @from binary(10);\n" + selectMaxLSN + probes.String() + mins,
		},
	}
}

// MinLSNs returns the lower end of each window. It is zero for an instance
// that is gone, forbidden or not reached by capture yet.
func (s *Survey) MinLSNs(ctx context.Context) (mins []lsn.LSN, err error) {
	if len(s.sources) == 0 {
		return nil, nil
	}
	err = askRepeated(ctx, s.client.control, &s.mins, nil, func(r *reply) error {
		mins = s.readMins(r)
		return nil
	})
	return mins, err
}

// Busy tells which sources have changes between their own lower bound and `to`.
// It fails with window.ErrMoved unless each of those ranges is still whole.
func (s *Survey) Busy(ctx context.Context, from []lsn.LSN, to lsn.LSN) ([]bool, error) {
	if len(s.sources) == 0 {
		return nil, nil
	}
	busy := make([]bool, len(s.sources))
	var mins []lsn.LSN
	// As a rule all sources have the same bound, and then it is sent once.
	bounds, step := from, len(lsn.LSN{})
	if !slices.ContainsFunc(from, func(bound lsn.LSN) bool { return bound != from[0] }) {
		bounds, step = from[:1], 0
	}
	err := askRepeated(ctx, s.client.control, &s.busy, args(lsnArg("bounds", bounds...), arg("step", int64(step)), lsnArg("to", to)), func(r *reply) error {
		if err := r.reaches(to); err != nil {
			return err
		}
		for r.needSet(); r.ok() && len(r.values) == 1; r.needSet() {
			r.needRow()
			busy[s.index(r)] = true
		}
		mins = s.readMins(r)
		return nil
	})
	if Refused(err) {
		return nil, cmp.Or(s.findRefused(ctx, from, to), err)
	}
	for i := 0; err == nil && i < len(from); i++ {
		if !to.Less(from[i]) {
			err = window.CheckMin(s.sources[i].Name, from[i], mins[i])
		}
	}
	return busy, err
}

// findRefused probes the sources one by one, since the server does not say which statement of a request it refused.
func (s *Survey) findRefused(ctx context.Context, from []lsn.LSN, to lsn.LSN) error {
	for i, source := range s.sources {
		if to.Less(from[i]) {
			continue
		}
		text := "IF EXISTS (SELECT 1 FROM " + source.changeRows() + ") SELECT 1;"
		if err := ask(ctx, s.client.control, text, source.args(lsn.Before(from[i]), to), func(*reply) error { return nil }); err != nil {
			return source.named(err)
		}
	}
	return nil
}

func (s *Survey) readMins(r *reply) []lsn.LSN {
	mins := make([]lsn.LSN, len(s.sources))
	for r.next() {
		mins[s.index(r)] = r.lsn(1)
	}
	return mins
}

func (s *Survey) index(r *reply) int {
	i := int(field[int64](r, 0))
	if i < 0 || i >= len(s.sources) {
		r.complain(fmt.Errorf("the server answered for instance %d of %d", i, len(s.sources)))
		return 0
	}
	return i
}
