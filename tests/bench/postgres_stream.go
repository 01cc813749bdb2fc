package main

import (
	"cmp"
	"fmt"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/redpanda-data/benthos/v4/public/service"

	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/change"
)

const narrowInfo = `{"database":"shop","schema":"dbo","name":"t","key":["id"],"stream":{"format":"envelope","from_snapshot":true},"columns":[
	{"name":"id","type":"int"},{"name":"account","type":"bigint"},{"name":"name","type":"nvarchar","length":50},
	{"name":"code","type":"varchar","length":20},{"name":"amount","type":"decimal","precision":18,"scale":2},
	{"name":"updated","type":"datetime2","scale":7},{"name":"active","type":"bit"},{"name":"ref","type":"uniqueidentifier"}]}`

// narrowStream holds messages as the input makes them for the narrow table, ten to a transaction.
type narrowStream struct {
	messages service.MessageBatch
	// templates has the metadata that the transaction's messages share.
	templates map[change.Op]*service.Message
}

func (s *narrowStream) template(op change.Op) *service.Message {
	if len(s.messages)%10 == 0 {
		s.templates = map[change.Op]*service.Message{}
	}
	if s.templates[op] == nil {
		s.templates[op] = service.NewMessage(nil)
		s.templates[op].MetaSet(change.MetaTableInfo, narrowInfo)
		s.templates[op].MetaSet(change.MetaOperation, string(op))
	}
	return s.templates[op]
}

// narrowValues gives row `id` the values of row `version`.
func narrowValues(id, version int) []any {
	values := narrow.row(version)
	values[0], values[5] = id, values[5].(time.Time).Truncate(time.Microsecond).Format("2006-01-02T15:04:05.0000000")
	return values
}

func appendNarrowLine(dst []byte, id int) []byte {
	return fmt.Appendf(dst, "%v\t%v\t%v\t%v\t%v\t%v\t%v\t%v\n", narrowValues(id, id)...)
}

func (s *narrowStream) add(op change.Op, id, version int) {
	side, committed := "after", `"commit_time":"2027-01-02T09:15:00.123Z",`
	switch op {
	case change.Delete:
		side = "before"
	case change.Read:
		committed = ""
	}
	body := fmt.Appendf(nil, `{"op":%q,"table":"dbo.t","lsn":"0x%020X","position":"%054X",%s"key":{"id":%d},%q:`, op, len(s.messages), len(s.messages), committed, id, side)
	message := s.template(op).Copy()
	message.SetBytes(fmt.Appendf(body, `{"id":%d,"account":%d,"name":%q,"code":%q,"amount":%q,"updated":%q,"active":%t,"ref":%q}}`, narrowValues(id, version)...))
	s.messages = append(s.messages, message)
}

func (s *narrowStream) batches() []service.MessageBatch {
	return slices.Collect(slices.Chunk(s.messages, postgresBatch))
}

// mixedStream is 40% inserts, 50% updates and 10% deletes. The last two hit the newest `hot` rows, or any if that is 0.
// The fewer those are, the more changes the output can fold together.
func mixedStream(rows, changes, hot int) *narrowStream {
	random := rand.New(rand.NewPCG(1, 2))
	live := make([]int, rows)
	for id := range live {
		live[id] = id
	}
	var stream narrowStream
	for version := rows; version < rows+changes; version++ {
		switch choice, i := random.IntN(10), len(live)-1-random.IntN(cmp.Or(hot, len(live))); {
		case choice < 4:
			live = append(live, version)
			stream.add(change.Insert, version, version)
		case choice < 9:
			stream.add(change.Update, live[i], version)
		default:
			stream.add(change.Delete, live[i], version)
			live[i] = live[len(live)-1]
			live = live[:len(live)-1]
		}
	}
	return &stream
}
