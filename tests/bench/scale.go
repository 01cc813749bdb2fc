package main

import (
	"fmt"
	"runtime/debug"
	"strings"
	"time"

	"github.com/benthosmssqlcdc/benthos-mssql-cdc/tests/standin"
)

// distance is the latency of a server in another zone.
const distance = 5 * time.Millisecond

// limited reads one table from a server that gives each connection only so much.
func (b bench) limited(more string, connections ...int) error {
	s, err := newShop(standin.Options{RowsPerSecond: 20_000, Latency: distance}, 1, backlog{narrow, b.rows(150_000), 10})
	if err != nil {
		return err
	}
	defer s.close()
	var readers []reader
	for _, n := range connections {
		r := b.connect(fmt.Sprint("connections: ", n), s, fmt.Sprintf("%s, connections: %d", more, n))
		if more == fromSnapshot {
			r.want++ // the snapshot_end
		}
		readers = append(readers, r)
	}
	return b.race(readers...)
}

// busyTables spreads the same number of changes in three ways.
func (b bench) busyTables() error {
	const busy, perTransaction = 200, 10
	rows := b.rows(1_000_000)
	single, err := shopWith(backlog{narrow, rows, perTransaction})
	if err != nil {
		return err
	}
	defer single.close()
	crowded, err := newShop(standin.Options{}, 1000, backlog{narrow, rows, perTransaction})
	if err != nil {
		return err
	}
	defer crowded.close()
	spread, err := newShop(standin.Options{}, busy, backlog{narrow, 0, 1})
	if err != nil {
		return err
	}
	defer spread.close()
	for i := range rows / perTransaction {
		if err := spread.insert(i%busy, i*perTransaction, backlog{narrow, perTransaction, perTransaction}); err != nil {
			return err
		}
	}
	return b.race(b.connect("1 table", single, ""), b.connect("1 busy of 1,000", crowded, ""), b.connect("200 busy, in turn", spread, ""),
		b.connect("200 busy, in turn, function", spread, byFunction))
}

func (b bench) startUp() error {
	s, err := newShop(standin.Options{Latency: distance}, 1000, backlog{narrow, 1, 1})
	if err != nil {
		return err
	}
	defer s.close()
	took, err := b.medianTime(func(config string) []string { return []string{"run", config} }, s.input(", stop_at: latest"))
	fmt.Printf("  from start to exit, %s away: %s\n", distance, took)
	return err
}

// hugeTransaction shows how time and memory grow with ten times the rows.
func (b bench) hugeTransaction() error {
	var readers []reader
	for _, rows := range []int{b.rows(200_000), b.rows(2_000_000)} {
		s, err := shopWith(backlog{narrow, rows, rows})
		if err != nil {
			return err
		}
		defer s.close()
		size := fmt.Sprintf("%dk rows, ", rows/1000)
		readers = append(readers, b.connect(size+"change table", s, ""), b.connect(size+"function", s, byFunction), b.connect(size+"net", s, ", mode: net"),
			b.connect(size+"output blocked for 3 s", s, "").into(blockedAtFirst))
	}
	return b.race(readers...)
}

// blockedAtFirst holds the first batch up.
const blockedAtFirst = `{drop: {}, processors: [{while: {check: 'counter() == 1', processors: [{sleep: {duration: '${! if batch_index() == 0 { "3s" } else { "0s" } }'}}]}}]}`

func (b bench) largeValues() error {
	// The stand-in holds gigabytes here, and at the usual pace would take five times that.
	defer debug.SetGCPercent(debug.SetGCPercent(20))
	for _, waiting := range []backlog{{withValue(1), 300, 300}, {withValue(20), 20, 1}, {withValue(100), 10, 10}} {
		s, err := shopWith(waiting)
		if err != nil {
			return err
		}
		name := fmt.Sprintf("%d of %s, %d a transaction", waiting.rows, strings.TrimSuffix(waiting.name, " values"), waiting.perTransaction)
		err = b.race(b.connect(name, s, ""), b.connect("the same, function", s, byFunction), b.connect("the same, snapshot", s, fromSnapshot).wanting(s.changes+1))
		if s.close(); err != nil {
			return err
		}
	}
	return nil
}
