package http

import (
	"crypto/rand"
	"crypto/sha256"
	"encoding/binary"
	"encoding/json"
	"unicode/utf8"

	"github.com/google/uuid"
	"github.com/redpanda-data/benthos/v4/public/service"
	"github.com/tidwall/gjson"

	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/internal/sink/link"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/change"
)

const jsonType = "application/json"

// request is what one POST sends.
type request struct {
	body             []byte
	contentType, key string
}

// item is a message that may be sent.
type item struct {
	message  *service.Message
	body     []byte
	origin   link.Origin
	database string
	table    link.Table
	// part counts the messages ahead of it that a processor has made of the same change.
	part int
}

func itemsOf(batch service.MessageBatch, bodies [][]byte) []item {
	items := make([]item, len(bodies))
	var last item
	for i, body := range bodies {
		next := item{message: batch[i], body: body, origin: link.OriginOf(batch[i])}
		next.database, _ = next.message.MetaGet(change.MetaDatabase)
		next.table.Schema, _ = next.message.MetaGet(change.MetaDatabaseSchema)
		next.table.Name, _ = next.message.MetaGet(change.MetaTable)
		if next.origin == last.origin && next.database == last.database && next.table == last.table {
			next.part = last.part + 1
		}
		items[i], last = next, next
	}
	return items
}

func isJSON(body []byte) bool { return gjson.ValidBytes(body) && utf8.Valid(body) }

// asJSON returns JSON as it is, other text as a string, and other bytes as a string of base64.
func asJSON(body []byte) []byte {
	if isJSON(body) {
		return body
	}
	var text []byte
	if utf8.Valid(body) {
		text, _ = json.Marshal(string(body)) // neither a string nor bytes can fail
	} else {
		text, _ = json.Marshal(body)
	}
	return text
}

func singleRequest(only item) request {
	r := request{body: only.body, contentType: "application/octet-stream"}
	switch {
	case isJSON(only.body):
		r.contentType = jsonType
	case utf8.Valid(only.body):
		r.contentType = "text/plain; charset=utf-8"
	}
	return r
}

func arrayRequest(items []item) request {
	size := 1
	for _, each := range items {
		size += len(each.body) + 1
	}
	body := append(make([]byte, 0, size), '[')
	for _, each := range items {
		body = append(append(body, asJSON(each.body)...), ',')
	}
	body[len(body)-1] = ']'
	return request{body: body, contentType: jsonType}
}

// keyMaker gives requests their Idempotency-Key. The body alone would not do: a mapping
// can make the same text of two changes, and the endpoint would drop the second as a repeat.
type keyMaker struct {
	// path keeps two routes of one service from getting the same key.
	path string
	// run and finished stand in for the origin of a message that has none. They hold until a restart.
	run      string
	finished uint64
}

func newKeyMaker(s settings) keyMaker { return keyMaker{path: s.url.Path, run: rand.Text()} }

func (k *keyMaker) keyOf(items []item, body []byte) string {
	hash := sha256.New()
	hash.Write(appendField(nil, k.path))
	var identity []byte
	for _, each := range items {
		identity = k.appendIdentity(identity[:0], each)
		hash.Write(identity)
	}
	hash.Write(body)
	// Some endpoints take nothing but a UUID. Version 8 is for one that is made in a way of our own.
	return uuid.NewHash(sha256.New(), uuid.Nil, hash.Sum(nil), 8).String()
}

func (k *keyMaker) appendIdentity(dst []byte, each item) []byte {
	if each.origin == "" {
		return binary.AppendUvarint(appendField(dst, k.run), k.finished)
	}
	dst = appendField(appendField(appendField(dst, each.database), each.table.Schema), each.table.Name)
	return binary.AppendUvarint(appendField(dst, string(each.origin)), uint64(each.part))
}

// appendField puts the length first, so that "ab", "c" differs from "a", "bc".
func appendField(dst []byte, text string) []byte {
	return append(binary.AppendUvarint(dst, uint64(len(text))), text...)
}
