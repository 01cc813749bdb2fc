package sqlserver

import (
	"cmp"
	"context"
	"database/sql/driver"
	"fmt"
	"slices"
	"strings"

	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/lsn"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/window"
)

const (
	// splitSurveyFrom is where compiling a survey is taken to cost more than many polls' second round trips.
	splitSurveyFrom = 2048
	// olderStep is how many instances join before the text for the older ones changes.
	olderStep = 512
)

// Survey asks about many instances at once, with statements whose text never changes, so that the server compiles them once.
type Survey struct {
	client  *Client
	sources []*Source
	parts   []*surveyPart
}

// surveyPart is one round trip, with all of its own checks.
type surveyPart struct {
	// places has the index in the Survey of each of its sources.
	places     []int
	mins, busy repeated
}

// Survey prepares the statements for a fixed list of sources. Its methods take
// and return one element for each.
func (c *Client) Survey(sources []*Source) *Survey {
	s := &Survey{client: c, sources: sources}
	for _, places := range divideByAge(sources) {
		if len(places) > 0 {
			s.parts = append(s.parts, newSurveyPart(sources, places))
		}
	}
	return s
}

// divideByAge sets the newest of thousands of sources apart. When one more joins, the text for
// the others stays as it was, and the server finds its plan instead of compiling megabytes while every table waits.
func divideByAge(sources []*Source) [][]int {
	places := make([]int, len(sources))
	for i := range places {
		places[i] = i
	}
	if len(sources) < splitSurveyFrom {
		return [][]int{places}
	}
	slices.SortStableFunc(places, func(a, b int) int { return sources[a].Created.Compare(sources[b].Created) })
	older := len(places) - len(places)%olderStep
	return [][]int{places[:older], places[older:]}
}

func newSurveyPart(sources []*Source, places []int) *surveyPart {
	names := make([]string, len(places))
	var probes strings.Builder
	for i, place := range places {
		source := sources[place]
		names[i] = fmt.Sprintf("(%d, %s)", i, QuoteText(source.Name))
		fmt.Fprintf(&probes, "SET @from = SUBSTRING(@bounds, @step * %d + 1, 10); IF @from <= @to IF EXISTS (SELECT 1 FROM %s) SELECT %d;\n",
			i, source.changeRows(), i)
	}
	mins := "SELECT v.i, sys.fn_cdc_get_min_lsn(v.name) FROM (VALUES " + strings.Join(names, ", ") + ") AS v (i, name);"
	return &surveyPart{
		places: places,
		mins:   repeated{text: mins},
		busy: repeated{
			parameters: "@bounds varbinary(max), @step int, @to binary(10)",
			text:       "SET NOCOUNT ON; DECLARE @from binary(10);\n" + selectMaxLSN + probes.String() + mins,
		},
	}
}

// MinLSNs returns the lower end of each window. It is zero for an instance
// that is gone, forbidden or not reached by capture yet.
func (s *Survey) MinLSNs(ctx context.Context) ([]lsn.LSN, error) {
	mins := make([]lsn.LSN, len(s.sources))
	for _, part := range s.parts {
		err := askRepeated(ctx, s.client.control, &part.mins, nil, func(r *reply) error {
			part.readMins(r, mins)
			return nil
		})
		if err != nil {
			return nil, err
		}
	}
	return mins, nil
}

// Busy tells which sources have changes between their own lower bound and `to`.
// It fails with window.ErrMoved unless each of those ranges is still whole.
func (s *Survey) Busy(ctx context.Context, from []lsn.LSN, to lsn.LSN) ([]bool, error) {
	busy, mins := make([]bool, len(s.sources)), make([]lsn.LSN, len(s.sources))
	for _, part := range s.parts {
		err := askRepeated(ctx, s.client.control, &part.busy, part.busyArgs(from, to), func(r *reply) error {
			if err := r.reaches(to); err != nil {
				return err
			}
			for r.needSet(); r.ok() && len(r.values) == 1; r.needSet() {
				r.needRow()
				busy[part.place(r)] = true
			}
			part.readMins(r, mins)
			return nil
		})
		if Refused(err) {
			return nil, cmp.Or(s.findRefused(ctx, from, to), err)
		}
		if err != nil {
			return nil, err
		}
	}
	for i, source := range s.sources {
		if to.Less(from[i]) {
			continue
		}
		if err := window.CheckMin(source.Name, from[i], mins[i]); err != nil {
			return nil, err
		}
	}
	return busy, nil
}

func (p *surveyPart) busyArgs(from []lsn.LSN, to lsn.LSN) []driver.NamedValue {
	bounds, step := make([]lsn.LSN, len(p.places)), len(lsn.LSN{})
	for i, place := range p.places {
		bounds[i] = from[place]
	}
	// As a rule all sources have the same bound, and then it is sent once.
	if !slices.ContainsFunc(bounds, func(bound lsn.LSN) bool { return bound != bounds[0] }) {
		bounds, step = bounds[:1], 0
	}
	return args(lsnArg("bounds", bounds...), arg("step", int64(step)), lsnArg("to", to))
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

// readMins sets the part's elements of the Survey's list.
func (p *surveyPart) readMins(r *reply, mins []lsn.LSN) {
	for r.next() {
		mins[p.place(r)] = r.lsn(1)
	}
}

// place returns the index in the Survey of the source that a row is about.
func (p *surveyPart) place(r *reply) int {
	i := int(field[int64](r, 0))
	if i < 0 || i >= len(p.places) {
		r.complain(fmt.Errorf("the server answered for instance %d of %d", i, len(p.places)))
		return 0
	}
	return p.places[i]
}
