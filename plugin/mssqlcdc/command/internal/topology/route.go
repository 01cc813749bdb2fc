package topology

import (
	"fmt"
	"slices"
	"strings"

	"github.com/redpanda-data/benthos/v4/public/bloblang"
	"github.com/redpanda-data/benthos/v4/public/service"

	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/change"
)

// Route is an output that holds no other, with the tables that get there.
type Route struct {
	Output *Component
	// Certain tables arrive as the input sent them.
	Certain []change.Table
	// Possible tables pass a processor or a condition that may keep them out, or change them.
	Possible []change.Table
}

// sample stands for the messages of one table and operation.
type sample struct {
	// table is an index into the router's tables.
	table int
	op    change.Op
	// certain is false once the messages may have gone elsewhere, and altered is true once they may have been changed.
	certain, altered bool
}

type router struct {
	survey  survey
	tables  []change.Table
	reached map[*Component][]sample
	order   []*Component
}

// Routes follows tables from one of Inputs to the outputs. The hazards are of tables that a switch has no case for.
func (c *Config) Routes(input *Component, tables []change.Table) ([]Route, []Hazard) {
	if c.output == nil {
		return nil, nil
	}
	var samples []sample
	for i := range tables {
		for _, op := range []change.Op{change.Read, change.Insert, change.Update, change.Delete} {
			samples = append(samples, sample{table: i, op: op, certain: true})
		}
	}
	for _, each := range c.inputsAround(input) {
		samples = through(c.stepsOf(each), samples)
	}
	r := &router{survey: survey{config: c}, tables: tables, reached: map[*Component][]sample{}}
	r.follow([]*Component{c.output}, through(c.steps(c.processors), samples))

	routes := make([]Route, len(r.order))
	for i, output := range r.order {
		routes[i] = r.routeTo(output)
	}
	return routes, r.survey.found
}

func (r *router) routeTo(output *Component) Route {
	certain := map[int]bool{}
	for _, each := range r.reached[output] {
		certain[each.table] = certain[each.table] || each.certain
	}
	route := Route{Output: output}
	for i, table := range r.tables {
		isCertain, arrives := certain[i]
		if isCertain {
			route.Certain = append(route.Certain, table)
		} else if arrives {
			route.Possible = append(route.Possible, table)
		}
	}
	return route
}

// transparent processors pass every message on as it is, unless one inside them does not.
var transparent = []string{
	"benchmark", "catch", "for_each", "group_by", "group_by_value", "log", "metric", "noop", "parallel",
	"processors", "rate_limit", "resource", "sleep", "split", "switch", "try",
}

func through(steps []step, samples []sample) []sample {
	if !slices.ContainsFunc(steps, func(each step) bool { return !slices.Contains(transparent, each.Name) }) {
		return samples
	}
	samples = slices.Clone(samples)
	for i := range samples {
		samples[i].certain, samples[i].altered = false, true
	}
	return samples
}

// follow takes samples to the last output on a way.
func (r *router) follow(way []*Component, samples []sample) {
	config, output := r.survey.config, way[len(way)-1]
	samples = through(config.stepsOf(output), samples)
	inside := config.inside(output, kindOutput, way)
	if len(inside) == 0 {
		if !slices.Contains(r.order, output) {
			r.order = append(r.order, output)
		}
		r.reached[output] = append(r.reached[output], samples...)
		return
	}
	shares := slices.Repeat([][]sample{samples}, len(inside))
	if output.Name == "switch" {
		shares = r.divide(output, len(inside), samples)
	}
	for i, child := range inside {
		r.follow(append(slices.Clone(way), child), shares[i])
	}
}

type switchCase struct {
	Check    string
	Continue bool
}

// divide returns the samples that go to each case of a switch.
func (r *router) divide(output *Component, cases int, samples []sample) [][]sample {
	fields := read(output, struct {
		Strict bool `yaml:"strict_mode"`
		Cases  []switchCase
	}{})
	shares := make([][]sample, cases)
	if len(fields.Cases) != cases {
		return shares // a case has no output, and the config does not start
	}
	tests := make([]func(sample) (matches, known bool), cases)
	for i, each := range fields.Cases {
		tests[i] = r.test(each.Check)
	}

	var unmatched []string
	for _, each := range samples {
		routed := false
		for i, test := range tests {
			matches, known := test(each)
			if known && !matches {
				continue
			}
			taken := each
			taken.certain = each.certain && known
			shares[i], routed = append(shares[i], taken), true
			if fields.Cases[i].Continue {
				continue
			}
			if known {
				break
			}
			each.certain = false
		}
		if !routed && each.certain && each.op != change.Read {
			unmatched = append(unmatched, r.tables[each.table].String())
		}
	}
	r.reportUnmatched(output, fields.Strict, slices.Compact(unmatched))
	return shares
}

func (r *router) reportUnmatched(output *Component, strict bool, tables []string) {
	if len(tables) == 0 {
		return
	}
	lack := fmt.Sprintf("no case takes some changes of %s", strings.Join(tables, ", "))
	if strict {
		r.survey.certain(output, "%s, so strict_mode rejects them for ever. Add a case, or leave the tables out of capture_instances.", lack)
	} else {
		r.survey.possible(output, "%s, so they are dropped. If that is meant, end with the case {output: {drop: {}}}.", lack)
	}
}

// test returns a case's check. Its outcome is known if it depends on nothing but the table and the operation.
func (r *router) test(check string) func(sample) (matches, known bool) {
	if strings.TrimSpace(check) == "" {
		return func(sample) (bool, bool) { return true, true }
	}
	query, err := bloblang.Parse(check)
	if err != nil || !readsOnly(check, tableName, operation) {
		return func(sample) (bool, bool) { return false, false }
	}
	readsBody := strings.Contains(check, "this.") || strings.Contains(check, "json(")
	return func(each sample) (bool, bool) {
		table := r.tables[each.table]
		if each.altered || readsBody && table.Stream.Format != change.Envelope {
			return false, false
		}
		message := service.NewMessage(nil)
		message.SetStructuredMut(map[string]any{"op": string(each.op), "database": table.Database, "table": table.String()})
		message.MetaSetMut(change.MetaDatabase, table.Database)
		message.MetaSetMut(change.MetaDatabaseSchema, table.Schema)
		message.MetaSetMut(change.MetaTable, table.Name)
		message.MetaSetMut(change.MetaOperation, string(each.op))
		result, err := message.BloblangQuery(query)
		if err != nil || result == nil {
			return false, false
		}
		outcome, err := result.AsStructured()
		matches, isBool := outcome.(bool)
		return matches, err == nil && isBool
	}
}

// IsDirect reports whether the batches of the config's one input reach one output as they were sent, so that the messages
// which an error does not name have arrived. A mapping could have folded them into a failed one, and a split mixes up the names.
func (c *Config) IsDirect() bool {
	if c.input == nil || c.output == nil || c.input.Name != "mssql_cdc" {
		return false
	}
	steps := slices.Concat(c.stepsOf(c.input), c.steps(c.processors))
	for way := []*Component{c.output}; ; {
		output := way[len(way)-1]
		steps = append(steps, c.stepsOf(output)...)
		inside := c.inside(output, kindOutput, way)
		if len(inside) == 0 {
			break
		}
		if output.Name != "resource" && output.Name != "reject_errored" {
			return false
		}
		way = append(way, inside[0])
	}
	return !slices.ContainsFunc(steps, func(each step) bool {
		return !slices.Contains([]string{"log", "metric", "noop", "rate_limit", "sleep"}, each.Name)
	})
}
