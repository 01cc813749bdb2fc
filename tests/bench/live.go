package main

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"net/http"
	"net/http/httptest"
	"slices"
	"sync/atomic"
	"time"

	"github.com/benthosmssqlcdc/benthos-mssql-cdc/tests/standin"
)

// These cases watch a pipeline with default settings that keeps running.

// follower is a running pipeline that has delivered the shop's first change.
type follower struct {
	*process
	shop     *shop
	config   pipeline
	arrivals chan time.Time
	// requests and the following count what the server has been sent.
	requests, resets, bytes atomic.Int64
}

func (b bench) follow(options standin.Options, tables int, watch func(*follower) error) error {
	s, err := newShop(options, tables, backlog{narrow, 0, 1})
	if err != nil {
		return err
	}
	defer s.close()
	// The monitor looks once more at each table that was made in the last second before the newest commit.
	s.AdvanceClock(time.Minute)
	if err := s.insert(0, 0, backlog{narrow, 1, 1}); err != nil {
		return err
	}
	f := &follower{shop: s, arrivals: make(chan time.Time, 10_000)}
	s.OnRequest(f.count)
	sink := httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) { f.arrivals <- time.Now() }))
	defer sink.Close()
	if f.config, err = newPipeline(s.input(""), fmt.Sprintf("{cdc_http: {url: %q, per: message}}", sink.URL)); err != nil {
		return err
	}
	defer f.config.remove()
	if f.process, err = start(b.connectBinary(), "run", f.config.path()); err != nil {
		return err
	}
	defer f.kill()
	if _, err := f.nextArrival(); err != nil {
		return err
	}
	return watch(f)
}

func (f *follower) count(request standin.Request) standin.Fault {
	f.requests.Add(1)
	f.bytes.Add(int64(request.Bytes))
	if request.Reset {
		f.resets.Add(1)
	}
	return standin.Fault{}
}

func (f *follower) nextArrival() (time.Time, error) {
	select {
	case at := <-f.arrivals:
		return at, nil
	case <-time.After(time.Minute):
		return time.Time{}, errors.New("a change did not arrive")
	}
}

// trickle captures single changes at random gaps, each in one of the first `tables`, and returns how long each took to arrive.
func (f *follower) trickle(changes, tables int, meanGap time.Duration) (delays []time.Duration, _ error) {
	random := rand.New(rand.NewPCG(1, 2))
	captured, due := make([]time.Time, changes), time.Now()
	for i := range captured {
		due = due.Add(time.Duration(random.Int64N(int64(2 * meanGap))))
		time.Sleep(time.Until(due))
		captured[i] = time.Now()
		if err := f.shop.insert(random.IntN(tables), f.shop.changes, backlog{narrow, 1, 1}); err != nil {
			return nil, err
		}
	}
	for _, at := range captured {
		arrived, err := f.nextArrival()
		if err != nil {
			return nil, err
		}
		delays = append(delays, arrived.Sub(at))
	}
	return slices.Sorted(slices.Values(delays)), nil
}

// showDelays is trickle for a figure.
func (f *follower) showDelays(name string, changes, tables int, meanGap time.Duration) error {
	delays, err := f.trickle(changes, tables, meanGap)
	if err == nil {
		fmt.Printf("  %s, from capture to an HTTP endpoint: median %s, p99 %s\n",
			name, median(delays).Round(time.Millisecond), delays[len(delays)*99/100].Round(time.Millisecond))
	}
	return err
}

func (b bench) latency() error {
	for _, tables := range []int{1, 1000} {
		if err := b.follow(standin.Options{}, tables, func(f *follower) error {
			return f.showDelays(fmt.Sprint("1 busy table of ", tables), b.rows(400), 1, 20*time.Millisecond)
		}); err != nil {
			return err
		}
	}
	return nil
}

func (b bench) distantLatency() error {
	return b.follow(standin.Options{Latency: 50 * time.Millisecond}, 100, func(f *follower) error {
		return f.showDelays("100 one-row transactions a second", b.rows(1500), 100, 10*time.Millisecond)
	})
}

func (b bench) idleTables() error {
	return b.follow(standin.Options{}, 1000, func(f *follower) error {
		quietSince := time.Now()
		pause := func(period time.Duration) func() error {
			return func() error {
				time.Sleep(period)
				return nil
			}
		}
		time.Sleep(10 * time.Second) // for the first checks to pass
		if err := f.observe("idle", pause(20*time.Second)); err != nil {
			return err
		}
		time.Sleep(time.Until(quietSince.Add(time.Minute)))
		if err := f.observe("after a quiet minute", pause(30*time.Second)); err != nil {
			return err
		}
		if err := f.showDelays("the first change after that", 1, 1, time.Second); err != nil {
			return err
		}
		return f.observe("1 table changes 50 times a second", func() error { return f.showDelays("the next", 250, 1, 20*time.Millisecond) })
	})
}

// observe counts all that the pipeline asks of the server, also for its lock and its window checks.
func (f *follower) observe(name string, during func() error) error {
	requests, resets, bytes, statements, began := f.requests.Load(), f.resets.Load(), f.bytes.Load(), f.shop.Stats().Statements, time.Now()
	cpuBefore, err := f.cpuSoFar()
	if err := errors.Join(err, during()); err != nil {
		return err
	}
	cpuAfter, err := f.cpuSoFar()
	took := time.Since(began)
	rate := func(count int64) float64 { return float64(count) / took.Seconds() }
	fmt.Printf("  %s: %.1f requests, %.1f resets, %.0f statements and %.1f kB of SQL a second, %.2f%% of a core\n", name,
		rate(f.requests.Load()-requests), rate(f.resets.Load()-resets), rate(f.shop.Stats().Statements-statements), rate(f.bytes.Load()-bytes)/1000,
		100*float64(cpuAfter-cpuBefore)/float64(took))
	return err
}
