package harness

import (
	"encoding/json"
	"maps"
	"strings"
)

// Message is a message in the envelope format. Rows stay raw, so that tests see the exact text.
type Message struct {
	Op         string          `json:"op"`
	Table      string          `json:"table"`
	LSN        string          `json:"lsn"`
	Position   string          `json:"position"`
	CommitTime string          `json:"commit_time"`
	Began      string          `json:"began"`
	Key        json.RawMessage `json:"key"`
	Before     json.RawMessage `json:"before"`
	After      json.RawMessage `json:"after"`
	AllCopies  bool            `json:"all_copies"`
	Changed    []string        `json:"changed"`

	Body string            `json:"-"`
	Meta map[string]string `json:"-"`
}

// ParseMessage reads one message.
func ParseMessage(body []byte) (Message, error) {
	message := Message{Body: string(body)}
	err := json.Unmarshal(body, &message)
	return message, err
}

// Brief gives the operation and the key's values, as in "insert 7", or a notice's operation alone.
func (m Message) Brief() string {
	var values []string
	for field := range strings.SplitSeq(strings.Trim(string(m.Key), "{}"), ",") {
		_, value, _ := strings.Cut(field, `":`)
		values = append(values, value)
	}
	return strings.TrimSpace(m.Op + " " + strings.Join(values, ","))
}

// Briefs returns each message's Brief.
func Briefs(messages []Message) []string {
	briefs := make([]string, len(messages))
	for i, message := range messages {
		briefs[i] = message.Brief()
	}
	return briefs
}

// Row holds each column's JSON.
type Row map[string]string

// ParseRow reads "before" or "after".
func ParseRow(raw json.RawMessage) Row {
	var fields map[string]json.RawMessage
	if err := json.Unmarshal(raw, &fields); err != nil {
		panic(err)
	}
	row := Row{}
	for name, value := range fields {
		row[name] = string(value)
	}
	return row
}

// Replica is what a consumer holds: rows by table and key.
type Replica map[string]Row

// Apply applies messages in the order given. A snapshot_end removes the rows
// that this call wrote before the snapshot began and not since.
func (r Replica) Apply(messages ...Message) Replica {
	written := map[string]Message{}
	for _, message := range messages {
		key := message.Table + string(message.Key)
		written[key] = message
		switch {
		case message.Op == "snapshot_end":
			maps.DeleteFunc(r, func(key string, _ Row) bool {
				return written[key].Table == message.Table && written[key].Position < message.Began
			})
		case message.Op == "delete":
			delete(r, key)
		case message.Op == "update" && r[key] != nil:
			maps.Copy(r[key], ParseRow(message.After))
		case message.After != nil:
			r[key] = ParseRow(message.After)
		}
	}
	return r
}
