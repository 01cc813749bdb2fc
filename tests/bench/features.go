package main

import (
	"fmt"

	"github.com/benthosmssqlcdc/benthos-mssql-cdc/tests/standin"
)

// modes reads inserts, and then updates of each row.
func (b bench) modes() error {
	rows := b.rows(300_000)
	s, err := shopWith(backlog{narrow, rows, 10})
	if err != nil {
		return err
	}
	defer s.close()
	inserts := []reader{b.connect("inserts, all", s, ""), b.connect("snapshot", s, fromSnapshot).wanting(rows + 1), b.connect("inserts, net", s, ", mode: net")}
	if err := b.race(inserts...); err != nil {
		return err
	}

	var afterInserts []byte
	if err := s.admin.QueryRow("SELECT sys.fn_cdc_increment_lsn(sys.fn_cdc_get_max_lsn())").Scan(&afterInserts); err != nil {
		return err
	}
	const perTransaction = 100
	for id := 0; id < rows; id += perTransaction {
		if err := s.commit(fmt.Sprintf("UPDATE t0 SET amount = amount + 1 WHERE id >= %d AND id < %d", id, id+perTransaction), perTransaction); err != nil {
			return err
		}
	}

	var readers []reader
	for _, mode := range []string{"all", "all, read_from: function", "all_with_old", "net", "net_with_mask", "net_with_merge"} {
		readers = append(readers, b.connect("updates, "+mode, s, fmt.Sprintf(", start_from: '0x%X', mode: %s", afterInserts, mode)).wanting(rows))
	}
	return b.race(readers...)
}

// rowFilter reads wide rows, which have a (max) column, with and without a filter. The rates count the rows that arrive.
func (b bench) rowFilter() error {
	rows := b.rows(100_000)
	s, err := shopWith(backlog{wide, rows, 10})
	if err != nil {
		return err
	}
	defer s.close()
	return b.race(b.connect("no filter", s, ""),
		b.connect("every row matches", s, ", row_filters: {dbo.t0: 'priority >= 0'}"),
		b.connect("one in five matches", s, ", row_filters: {dbo.t0: 'priority = 0'}").wanting(rows/5))
}

func (b bench) formats() error {
	s, err := shopWith(backlog{narrow, b.rows(500_000), 10})
	if err != nil {
		return err
	}
	defer s.close()
	readers := []reader{b.connect("envelope", s, ""), b.connect("row", s, ", format: row"), b.connect("debezium", s, ", format: debezium")}
	s.encrypt = "disable"
	return b.race(append(readers, b.connect("envelope without TLS", s, ""))...)
}

func (b bench) commands() error {
	for _, size := range []struct{ tables, changes int }{{1, 100}, {1000, b.rows(200_000)}} {
		s, err := newShop(standin.Options{Latency: distance}, size.tables, backlog{narrow, size.changes, 10})
		if err != nil {
			return err
		}
		defer s.close()
		fmt.Printf("  %d tables and %d changes, %s away:", size.tables, size.changes, distance)
		for _, command := range [][]string{{"check"}, {"status"}, {"reset", "--to", "latest", "--yes"}, {"init", s.url()}} {
			took, err := b.medianTime(func(config string) []string {
				args := append([]string{"mssql-cdc"}, command...)
				if command[0] != "init" {
					args = append(args, config)
				}
				return args
			}, s.input(""))
			if err != nil {
				return err
			}
			fmt.Printf(" %s %s", command[0], took)
		}
		fmt.Println()
	}
	return nil
}
