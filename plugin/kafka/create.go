package kafka

import (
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
	infos, err := lookUp(ctx, s.client, false, names...)
	if err != nil {
		return nil, err
	}
	missing := map[retention][]string{}
	for _, name := range names {
		if s.create && infos[name].isMissing() {
			missing[wanted[name]] = append(missing[wanted[name]], name)
		}
	}
	created, denied := map[string]bool{}, map[string]error{}
	for kind, topics := range missing {
		if err := s.createAll(ctx, kind, topics, created, denied); err != nil {
			return nil, err
		}
	}

	if infos, err = lookUpPatiently(ctx, s.client, true, spreadTime, names...); err != nil {
		return nil, err
	}
	failures := map[string]error{}
	for _, name := range names {
		info := infos[name]
		switch {
		case created[name] && info.err != nil:
			failures[name] = fmt.Errorf("it is new, and not ready yet: %w", info.err)
		case info.isMissing(), errors.Is(info.err, kerr.InvalidTopicException):
			failures[name] = explainMissing(ctx, s.client, name, missingTopic(denied[name]))
		case info.err != nil:
			failures[name] = info.err
		default:
			s.remember(name, info.idText())
		}
		if info.err == nil && denied[name] != nil {
			s.log.Warnf("The topic %s has the brokers' default settings, under which a snapshot may expire, because the output could not create it: %v. "+
				"Give it these settings: %v", name, denied[name], retentions[wanted[name]].configs)
		}
	}
	return failures, nil
}

// createAll notes in `denied` the topics that are left for the brokers to create. It fails if another try may work.
func (s *topicSet) createAll(ctx context.Context, kind retention, topics []string, created map[string]bool, denied map[string]error) error {
	// Kafka would refuse both of two that collide, and then create one with its defaults.
	taken := map[string]bool{}
	topics = slices.DeleteFunc(topics, func(topic string) bool {
		collides := taken[folded(topic)]
		taken[folded(topic)] = true
		return collides
	})
	refusals, err := createTopics(ctx, s.client, -1, retentions[kind].configs, topics...)
	if err != nil {
		return err
	}
	for _, topic := range topics {
		switch refusal := refusals[topic]; {
		case refusal == nil:
			created[topic] = true
			s.log.Infof("The topic %s is new. It %s.", topic, retentions[kind].meaning)
		case mayPass(refusal):
			return refusal
		default:
			denied[topic] = refusal
		}
	}
	return nil
}
