package main

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"net/http"
	"net/http/httptest"
	"slices"
	"time"

	"github.com/benthosmssqlcdc/benthos-mssql-cdc/tests/standin"
)

// These cases watch a pipeline with default settings that keeps running.

const defaultPoll = 100 * time.Millisecond

// follower is a running pipeline that has delivered the shop's first change.
type follower struct {
	*process
	shop     *shop
	arrivals chan time.Time
}

func (b bench) follow(tables int, watch func(follower) error) error {
	s, err := newShop(standin.Options{}, tables, backlog{narrow, 1, 1})
	if err != nil {
		return err
	}
	defer s.close()
	f := follower{shop: s, arrivals: make(chan time.Time, 1000)}
	sink := httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) { f.arrivals <- time.Now() }))
	defer sink.Close()
	config, err := newPipeline(s.input(""), fmt.Sprintf("{http_client: {url: %q}}", sink.URL))
	if err != nil {
		return err
	}
	defer config.remove()
	if f.process, err = start(b.connectBinary(), "run", config.path()); err != nil {
		return err
	}
	defer f.kill()
	if _, err := f.nextArrival(); err != nil {
		return err
	}
	return watch(f)
}

func (f follower) nextArrival() (time.Time, error) {
	select {
	case at := <-f.arrivals:
		return at, nil
	case <-time.After(time.Minute):
		return time.Time{}, errors.New("a change did not arrive")
	}
}

// trickle captures single changes at random gaps, and returns how long each took to arrive.
func (f follower) trickle(changes int, meanGap time.Duration) (delays []time.Duration, _ error) {
	random := rand.New(rand.NewPCG(1, 2))
	captured := make([]time.Time, changes)
	for i := range captured {
		time.Sleep(time.Duration(random.Int64N(int64(2 * meanGap))))
		captured[i] = time.Now()
		if err := f.shop.insert(0, f.shop.changes, backlog{narrow, 1, 1}); err != nil {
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

func (b bench) latency() error {
	for _, tables := range []int{1, 1000} {
		if err := b.follow(tables, func(f follower) error {
			delays, err := f.trickle(500, 20*time.Millisecond)
			if err == nil {
				fmt.Printf("  1 busy table of %d, from capture to an HTTP endpoint: median %s, p99 %s\n",
					tables, median(delays).Round(time.Millisecond), delays[len(delays)*99/100].Round(time.Millisecond))
			}
			return err
		}); err != nil {
			return err
		}
	}
	return nil
}

func (b bench) idleTables() error {
	return b.follow(1000, func(f follower) error {
		time.Sleep(3 * time.Second) // for the first checks to pass
		return errors.Join(
			f.observe("idle", func() error {
				time.Sleep(30 * time.Second)
				return nil
			}),
			f.observe("1 table changes 50 times a second", func() error {
				_, err := f.trickle(500, 20*time.Millisecond)
				return err
			}))
	})
}

// observe counts all that the pipeline asks of the server, also for its lock and its window checks.
func (f follower) observe(name string, during func() error) error {
	before, began := f.shop.Stats(), time.Now()
	cpuBefore, err := f.cpuSoFar()
	if err := errors.Join(err, during()); err != nil {
		return err
	}
	cpuAfter, err := f.cpuSoFar()
	after, took := f.shop.Stats(), time.Since(began)
	polls := float64(took) / float64(defaultPoll)
	fmt.Printf("  %s: %.2f round trips and %.1f statements each %s, %.2f%% of a core\n", name, float64(after.Requests-before.Requests)/polls,
		float64(after.Statements-before.Statements)/polls, defaultPoll, 100*float64(cpuAfter-cpuBefore)/float64(took))
	return err
}
