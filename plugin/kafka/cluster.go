package kafka

import (
	"context"
	"encoding/hex"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
)

const (
	// spreadTime is how long a broker is asked again about a topic that may be new.
	spreadTime = time.Second
	// creationTime is that for a topic which is known to be new. A busy broker takes seconds to hear of it.
	creationTime = 8 * time.Second
)

// topicInfo is what a broker says of a topic.
type topicInfo struct {
	id  [16]byte
	err error
	// leaders has a broker for each partition.
	leaders []int32
}

func (t topicInfo) isMissing() bool { return errors.Is(t.err, kerr.UnknownTopicOrPartition) }

// idText is empty if the brokers are too old to give ids.
func (t topicInfo) idText() string {
	if t.id == [16]byte{} {
		return ""
	}
	return hex.EncodeToString(t.id[:])
}

// lookUp asks a broker afresh. With autoCreate, one that has auto.create.topics.enable begins to create those that are missing.
func lookUp(ctx context.Context, client *kgo.Client, autoCreate bool, topics ...string) (map[string]topicInfo, error) {
	request := kmsg.NewPtrMetadataRequest()
	request.AllowAutoTopicCreation = autoCreate
	for _, topic := range topics {
		request.Topics = append(request.Topics, kmsg.MetadataRequestTopic{Topic: &topic})
	}
	metadata, err := request.RequestWith(ctx, client)
	if err != nil {
		return nil, err
	}
	infos := map[string]topicInfo{}
	for _, topic := range metadata.Topics {
		info := topicInfo{id: topic.TopicID, err: kerr.ErrorForCode(topic.ErrorCode), leaders: make([]int32, len(topic.Partitions))}
		for _, partition := range topic.Partitions {
			if int(partition.Partition) < len(info.leaders) {
				info.leaders[partition.Partition] = partition.Leader
			}
		}
		if topic.Topic != nil {
			infos[*topic.Topic] = info
		}
	}
	return infos, nil
}

// lookUpPatiently asks again, for up to `patience`, while a topic is missing or has an error that may pass.
func lookUpPatiently(ctx context.Context, client *kgo.Client, autoCreate bool, patience time.Duration, topics ...string) (map[string]topicInfo, error) {
	deadline := time.Now().Add(patience)
	for {
		infos, err := lookUp(ctx, client, autoCreate, topics...)
		waiting := false
		for _, info := range infos {
			waiting = waiting || kerr.IsRetriable(info.err)
		}
		if !waiting || time.Now().After(deadline) {
			return infos, err
		}
		if err := pause(ctx); err != nil {
			return nil, err
		}
	}
}

// createTopics returns the brokers' error for each topic that they neither have nor create. -1 partitions are their default number.
func createTopics(ctx context.Context, client *kgo.Client, partitions int32, configs map[string]string, topics ...string) (map[string]error, error) {
	settings := map[string]*string{}
	for name, value := range configs {
		settings[name] = &value
	}
	responses, err := kadm.NewClient(client).CreateTopics(ctx, partitions, -1, settings, topics...)
	refusals := map[string]error{}
	for topic, response := range responses {
		switch {
		case response.Err == nil, errors.Is(response.Err, kerr.TopicAlreadyExists):
		case response.ErrMessage == "":
			refusals[topic] = response.Err
		default:
			refusals[topic] = fmt.Errorf("%w (%s)", response.Err, response.ErrMessage)
		}
	}
	return refusals, err
}

// knownToController returns those of some topics that exist, although a broker has not heard of them. Only a login that may create them can tell.
func knownToController(ctx context.Context, client *kgo.Client, topics []string) (known []string, _ error) {
	answers, err := kadm.NewClient(client).ValidateCreateTopics(ctx, -1, -1, nil, topics...)
	for topic, answer := range answers {
		if errors.Is(answer.Err, kerr.TopicAlreadyExists) {
			known = append(known, topic)
		}
	}
	return known, err
}

// mayPass reports whether a refusal to create a topic may end by itself, as when too few brokers are up.
func mayPass(refusal error) bool {
	return kerr.IsRetriable(refusal) || errors.Is(refusal, kerr.InvalidReplicationFactor)
}

// endOffsets returns the next offset in each partition of some topics.
func endOffsets(ctx context.Context, client *kgo.Client, partitions map[string]int) (map[string][]int64, error) {
	const latest = -1
	request, ends, unanswered := kmsg.NewPtrListOffsetsRequest(), map[string][]int64{}, 0
	for topic, count := range partitions {
		asked := kmsg.ListOffsetsRequestTopic{Topic: topic}
		for partition := range int32(count) {
			asked.Partitions = append(asked.Partitions, kmsg.ListOffsetsRequestTopicPartition{Partition: partition, CurrentLeaderEpoch: -1, Timestamp: latest, MaxNumOffsets: 1})
		}
		request.Topics, ends[topic], unanswered = append(request.Topics, asked), make([]int64, count), unanswered+count
	}
	if unanswered == 0 {
		return ends, nil
	}
	response, err := request.RequestWith(ctx, client)
	if err != nil {
		return nil, err
	}
	for _, topic := range response.Topics {
		for _, partition := range topic.Partitions {
			if err := kerr.ErrorForCode(partition.ErrorCode); err != nil {
				return nil, fmt.Errorf("partition %d of the topic %s: %w", partition.Partition, topic.Topic, err)
			}
			ends[topic.Topic][partition.Partition] = partition.Offset
			unanswered--
		}
	}
	if unanswered > 0 {
		return nil, fmt.Errorf("the brokers have not told where %d partitions end", unanswered)
	}
	return ends, nil
}

// folded is the same for names that Kafka cannot tell apart, since its metrics write . as _.
func folded(topic string) string { return strings.ReplaceAll(topic, ".", "_") }

// collision is the error for a topic that cannot exist beside another.
func collision(other string) error {
	return remedied{
		fmt.Errorf("it cannot exist beside the topic %s, since Kafka takes . and _ in a name for the same", other),
		"give one of the two tables another, such as with " + fieldTopic + `: 'cdc.${! @database }.${! @database_schema }-${! @table }'`,
	}
}

// explainMissing returns why a topic has not come to exist, if that is a collision, and else `cause`.
func explainMissing(ctx context.Context, client *kgo.Client, topic string, cause error) error {
	all, _ := lookUp(ctx, client, false) // without them, the cause is all that is known
	for other := range all {
		if other != topic && folded(other) == folded(topic) {
			return collision(other)
		}
	}
	return cause
}
