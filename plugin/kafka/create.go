package kafka

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"sync"
	"time"

	"github.com/redpanda-data/benthos/v4/public/service"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/change"
)

// retention is what a topic that the output creates keeps.
type retention int

const (
	// keepLastOfKey is for a topic in which a key's last record makes the earlier ones needless.
	keepLastOfKey retention = iota
	// keepAll is for rows that compaction would lose: without a key, or with keys that other rows may share.
	keepAll
	// keepAWeek is for the begins and commits of transactions.
	keepAWeek
)

var week = strconv.FormatInt((7 * 24 * time.Hour).Milliseconds(), 10)

var retentions = map[retention]struct {
	configs map[string]string
	meaning string
}{
	keepLastOfKey: {map[string]string{"cleanup.policy": "compact", "min.compaction.lag.ms": week}, "keeps every record for 7 days, and each key's last for ever"},
	keepAll:       {map[string]string{"cleanup.policy": "delete", "retention.ms": "-1"}, "keeps every record for ever, since no key is sure to name one row. Set its retention.ms to bound its size"},
	keepAWeek:     {map[string]string{"cleanup.policy": "delete", "retention.ms": week}, "keeps every record for 7 days"},
}

// retentionOf returns what the topic of a table's messages with an operation should keep.
func (r *recorder) retentionOf(table *change.Table, op change.Op) retention {
	switch {
	case op.IsNotice() && r.noticesMayJoinRows(table): // a begin can be the topic's first record, and the rows must outlast it
		return keepAll
	case op.IsTransaction(), op.IsNotice() && r.noticesTopic != nil && table.Stream.Transactions:
		return keepAWeek
	case op.IsNotice() && r.noticesTopic == nil:
		return keepLastOfKey
	case op.IsNotice(), r.key != nil, len(table.Key) == 0:
		return keepAll
	case r.topic == nil, isOwnTopic(r.topic, *table):
		return keepLastOfKey
	}
	return keepAll
}

// noticesMayJoinRows reports whether notices_topic may name the topic of a table's rows.
func (r *recorder) noticesMayJoinRows(table *change.Table) bool {
	if r.noticesTopic == nil {
		return false
	}
	notices, known := topicFromTable(r.noticesTopic, table)
	if !known {
		return true
	}
	if r.topic == nil {
		defaults, _ := r.defaultsOf(table) // a bad prefix stops the rows
		return notices == defaults.rows
	}
	rows, known := topicFromTable(r.topic, table)
	return !known || notices == rows
}

// isOwnTopic reports whether a template gives other tables other topics. In a shared one, two tables' {"id":1} would replace each other.
func isOwnTopic(template *service.InterpolatedString, table change.Table) bool {
	own, known := topicFromTable(template, &table)
	names := []*string{&table.Schema, &table.Name}
	if table.Stream.ManyDatabases {
		names = append(names, &table.Database)
	}
	for _, name := range names {
		*name += "x"
		other, _ := topicFromTable(template, &table)
		known, own = known && other != own, other
	}
	return known
}

// topicSet makes sure that topics exist before they are written to, and knows their ids. It is safe for concurrent use.
//
// The producer itself never has brokers create a topic. It would bring back a deleted one with their defaults.
type topicSet struct {
	client *kgo.Client
	create bool
	log    *service.Logger

	// mu guards ids.
	mu  sync.Mutex
	ids map[string]string
}

func (s *topicSet) id(topic string) (id string, known bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	id, known = s.ids[topic]
	return id, known
}

func (s *topicSet) remember(topic, id string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.ids[topic] = id
}

// forget has the next write look the topic up again.
func (s *topicSet) forget(topic string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	delete(s.ids, topic)
}

// ensure returns why each of the topics that cannot be used cannot.
func (s *topicSet) ensure(ctx context.Context, wanted map[string]retention) (map[string]error, error) {
	names := slices.Sorted(maps.Keys(wanted))
	answers, err := s.createMissing(ctx, names, wanted)
	if err != nil {
		return nil, err
	}
	failures := map[string]error{}
	for name, answer := range answers {
		if errors.Is(answer, kerr.InvalidTopicException) {
			failures[name] = explainMissing(ctx, s.client, name, answer)
		}
	}
	names = slices.DeleteFunc(names, func(name string) bool { return failures[name] != nil })
	if len(names) == 0 {
		return failures, nil
	}

	patience := spreadTime
	if slices.Contains(slices.Collect(maps.Values(answers)), nil) {
		patience = creationTime
	}
	infos, err := lookUpPatiently(ctx, s.client, true, patience, names...)
	if err != nil {
		return nil, err
	}
	for _, name := range names {
		info := infos[name]
		denied, asked := answers[name]
		switch {
		case info.err == nil:
			s.remember(name, info.idText())
		case asked && denied == nil:
			failures[name] = fmt.Errorf("it is new, and not ready yet: %w", info.err)
		case info.isMissing(), errors.Is(info.err, kerr.InvalidTopicException):
			failures[name] = explainMissing(ctx, s.client, name, missingTopic(denied))
		default:
			failures[name] = info.err
		}
		if info.err == nil && denied != nil {
			s.log.Warnf("The topic %s has the brokers' default settings, under which a snapshot may expire, because the output could not create it: %v. "+
				"Give it these settings: %v", name, denied, retentions[wanted[name]].configs)
		}
	}
	return failures, nil
}

// createMissing returns the brokers' answer for each topic that it has asked for. It fails if another try may work.
func (s *topicSet) createMissing(ctx context.Context, names []string, wanted map[string]retention) (map[string]error, error) {
	if !s.create {
		return nil, nil
	}
	infos, err := lookUp(ctx, s.client, false, names...)
	if err != nil {
		return nil, err
	}
	// Names that collide go in separate requests, in which the first is created and the second refused.
	type request struct {
		turn int
		kind retention
	}
	requests, turns := map[request][]string{}, map[string]int{}
	for _, name := range names {
		if infos[name].isMissing() {
			next := request{turns[folded(name)], wanted[name]}
			requests[next] = append(requests[next], name)
			turns[folded(name)]++
		}
	}

	answers := map[string]error{}
	for _, next := range slices.SortedFunc(maps.Keys(requests), func(a, b request) int { return cmp.Compare(a.turn, b.turn) }) {
		refusals, err := createTopics(ctx, s.client, -1, retentions[next.kind].configs, requests[next]...)
		if err != nil {
			return nil, err
		}
		for _, name := range requests[next] {
			answers[name] = refusals[name]
			if mayPass(refusals[name]) {
				return nil, refusals[name]
			}
			if refusals[name] == nil {
				s.log.Infof("The topic %s is new. It %s.", name, retentions[next.kind].meaning)
			}
		}
	}
	return answers, nil
}
