package main

import (
	"cmp"
	"fmt"
	"path/filepath"
	"regexp"
	"slices"
	"time"
)

const (
	toDrop       = "{drop: {}}"
	byFunction   = ", read_from: function"
	fromSnapshot = ", start_from: snapshot"
)

// reader is one way to drain a shop.
type reader struct {
	name, binary, input, output string
	shop                        *shop
	// want is how many messages must arrive.
	want int
	// prepare, if set, runs before each run. arrived, if set, counts at the destination in place of the output's metric.
	prepare func() error
	arrived func() (int, error)
	// changes is what the figures are counted by, if that is not `want`.
	changes int
	// cache is nil for a file cache. See newPipelineWith.
	cache func(dir string) string
	// slow has it run only once.
	slow bool
}

func (b bench) connectBinary() string { return filepath.Join(b.bin, "connect") }

// connect returns mssql_cdc set to drain the shop. `more` are further fields, each with a leading comma.
func (b bench) connect(name string, s *shop, more string) reader {
	return reader{name: name, binary: b.connectBinary(), input: s.input(", stop_at: latest" + more), output: toDrop, shop: s, want: s.changes}
}

func (r reader) wanting(messages int) reader {
	r.want = messages
	return r
}

func (r reader) into(output string) reader {
	r.output = output
	return r
}

var sentCounter = regexp.MustCompile(`name=output_sent .*value=(\d+)`)

func (r reader) run() (cost, error) {
	if r.prepare != nil {
		if err := r.prepare(); err != nil {
			return cost{}, err
		}
	}
	if r.cache == nil {
		r.cache = fileCache
	}
	config, err := newPipelineWith(r.input, r.output, r.cache)
	if err != nil {
		return cost{}, err
	}
	defer config.remove()

	before := r.shop.Stats()
	p, err := start(r.binary, "run", config.path())
	if err != nil {
		return cost{}, err
	}
	c, err := p.wait()
	c.examined = r.shop.Stats().RowsExamined - before.RowsExamined
	arrived := numberIn(p.log.Bytes(), sentCounter)
	if err == nil && r.arrived != nil {
		arrived, err = r.arrived()
	}
	if err == nil && arrived != r.want {
		err = fmt.Errorf("%d messages arrived, not %d:\n%s", arrived, r.want, &p.log)
	}
	return c, err
}

// race runs the readers in turn, so that noise hits them alike, and prints each one's median run beside the first one's.
func (b bench) race(readers ...reader) error {
	costs := make([][]cost, len(readers))
	for run := range b.runs {
		for i, r := range readers {
			if r.slow && run > 0 {
				continue
			}
			one, err := r.run()
			if err != nil {
				return fmt.Errorf("%s: %w", r.name, err)
			}
			costs[i] = append(costs[i], one)
		}
	}
	var firstRate, firstCPU float64
	for i, r := range readers {
		slices.SortFunc(costs[i], func(a, b cost) int { return cmp.Compare(a.wall, b.wall) })
		c, changes := costs[i][len(costs[i])/2], float64(cmp.Or(r.changes, r.want))
		rate, cpu := changes/c.wall.Seconds(), c.cpu.Seconds()*1e6/changes
		if i == 0 {
			firstRate, firstCPU = rate, cpu
		}
		fmt.Printf("  %-36s %10.1f %6.2fx %8.2f µs %4.0f%% %5d MB %9.2f\n", r.name, rate, rate/firstRate, cpu, 100*cpu/firstCPU, c.peakMB, float64(c.examined)/changes)
	}
	return nil
}

// medianTime times a command of connect from start to exit.
func (b bench) medianTime(args func(config string) []string, input string) (time.Duration, error) {
	walls := make([]time.Duration, b.runs)
	for i := range walls {
		config, err := newPipeline(input, toDrop)
		if err != nil {
			return 0, err
		}
		defer config.remove()
		p, err := start(b.connectBinary(), args(config.path())...)
		if err != nil {
			return 0, err
		}
		c, err := p.wait()
		if err != nil {
			return 0, err
		}
		walls[i] = c.wall
	}
	return median(walls).Round(time.Millisecond), nil
}

func median(times []time.Duration) time.Duration {
	return slices.Sorted(slices.Values(times))[len(times)/2]
}
