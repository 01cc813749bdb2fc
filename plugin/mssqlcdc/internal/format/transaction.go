package format

import (
	"cmp"
	"slices"
	"time"
	"unicode/utf16"

	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/internal/javajson"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/change"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/lsn"
)

// Transaction counts the messages of one transaction, and makes its notices. Start comes before any other method.
type Transaction struct {
	LSN   lsn.LSN
	Total int

	commit *Commit
	// counts are in the order of each table's first message, and places has their indexes.
	counts []tableCount
	places map[*Table]int
	last   *Table
}

type tableCount struct {
	table *Table
	count int
}

// Start forgets what was counted, and goes on to the transaction of a change.
func (x *Transaction) Start(first *Message) {
	if x.places == nil {
		x.places = map[*Table]int{}
	}
	for _, each := range x.counts {
		delete(x.places, each.table) // clear would take as long as the largest transaction so far
	}
	x.LSN, x.commit, x.last, x.counts, x.Total = first.Position.LSN, first.Commit, first.Table, x.counts[:0], 0
}

// ResumeTransaction returns one whose Begin an earlier session has sent, with nothing counted yet.
func (t *Table) ResumeTransaction(at lsn.LSN, committed time.Time) *Transaction {
	x := new(Transaction)
	x.Start(&Message{Table: t, Position: lsn.Before(at), Commit: new(t.commitOf(at, committed))})
	return x
}

// Count returns how many messages of a table have been added.
func (x *Transaction) Count(t *Table) int {
	if place, known := x.places[t]; known {
		return x.counts[place].count
	}
	return 0
}

// Add counts messages of a table.
func (x *Transaction) Add(t *Table, count int) {
	place, known := x.places[t]
	if !known {
		place = len(x.counts)
		x.places[t], x.counts = place, append(x.counts, tableCount{table: t})
	}
	x.counts[place].count += count
	x.Total, x.last = x.Total+count, t
}

// noticeBytes holds the notices of most transactions.
const noticeBytes = 256

// Begin returns the notice that precedes the first change.
func (x *Transaction) Begin() Message {
	begin := Message{Table: x.last, Commit: x.commit, Op: change.Begin, Position: lsn.Before(x.LSN)}
	body := make([]byte, 0, noticeBytes)
	if x.last.isDebezium() {
		body = appendColonLSN(append(body, `{"status":"BEGIN","id":`...), &x.LSN)
		body = x.appendTime(append(body, `,"event_count":null,"data_collections":null`...))
	} else {
		body = x.last.appendHead(body, begin.Op, x.commit, begin.Position)
	}
	begin.Body = append(body, '}')
	return begin
}

// Commit returns the notice that follows the last change.
func (x *Transaction) Commit() Message {
	commit := Message{Table: x.last, Commit: x.commit, Op: change.Commit, Position: lsn.After(x.LSN)}
	body := make([]byte, 0, noticeBytes)
	if x.last.isDebezium() {
		body = x.appendDebeziumEnd(body)
	} else {
		body = x.appendCounts(x.last.appendHead(body, commit.Op, x.commit, commit.Position))
	}
	commit.Body = append(body, '}')
	return commit
}

// appendCounts sorts the tables by name, so that a restart changes nothing in the notice.
func (x *Transaction) appendCounts(dst []byte) []byte {
	counts := x.sorted(func(a, b tableCount) int {
		return cmp.Or(cmp.Compare(a.table.Info.Schema, b.table.Info.Schema), cmp.Compare(a.table.Info.Name, b.table.Info.Name))
	})
	dst = append(appendInt(append(dst, `,"count":`...), int64(x.Total)), `,"tables":[`...)
	for _, each := range counts {
		tableField := each.table.names[len(each.table.databaseField)+len(","):]
		dst = append(append(append(dst, '{'), tableField...), `,"count":`...)
		dst = append(appendInt(dst, int64(each.count)), "},"...)
	}
	return closeWith(dst, ']')
}

// appendDebeziumEnd lists the tables as the HashMap does in which Debezium counts: by bucket, and in a bucket by arrival.
func (x *Transaction) appendDebeziumEnd(dst []byte) []byte {
	buckets := uint32(16)
	for len(x.counts) > int(buckets/4*3) {
		buckets *= 2
	}
	counts := x.sorted(func(a, b tableCount) int {
		return cmp.Compare(a.table.collection.hash%buckets, b.table.collection.hash%buckets)
	})
	dst = appendColonLSN(append(dst, `{"status":"END","id":`...), &x.LSN)
	dst = append(appendInt(append(dst, `,"event_count":`...), int64(x.Total)), `,"data_collections":[`...)
	for _, each := range counts {
		dst = append(append(append(dst, `{"data_collection":`...), each.table.collection.name...), `,"event_count":`...)
		dst = append(appendInt(dst, int64(each.count)), "},"...)
	}
	return x.appendTime(closeWith(dst, ']'))
}

func (x *Transaction) sorted(compare func(a, b tableCount) int) []tableCount {
	if len(x.counts) == 1 {
		return x.counts
	}
	return slices.SortedStableFunc(slices.Values(x.counts), compare)
}

func (x *Transaction) appendTime(dst []byte) []byte {
	committed := x.commit.Time
	if committed.IsZero() {
		committed = time.Now()
	}
	return appendInt(append(dst, `,"ts_ms":`...), committed.UnixMilli())
}

// collection is a table as Debezium's transactions name it.
type collection struct {
	// name is a JSON string.
	name []byte
	// hash is what Java's HashMap makes of the name.
	hash uint32
}

func collectionOf(table *change.Table) collection {
	name := table.Database + "." + table.String()
	var hash uint32
	for _, unit := range utf16.Encode([]rune(name)) {
		hash = 31*hash + uint32(unit)
	}
	return collection{name: javajson.AppendString(nil, name), hash: hash ^ hash>>16}
}
