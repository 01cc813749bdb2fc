package kafka

import (
	"cmp"
	"crypto/sha256"
	"fmt"
	"strings"

	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/change"
)

const (
	maxTopicLength = 249
	// maxPrefixLength leaves room for part of a name and its hash.
	maxPrefixLength = 200
	topicRule       = "Kafka allows 1 to 249 ASCII letters, digits, dots, hyphens and underscores"
	defaultPrefix   = "sqlserver"
)

func plainRune(r rune) bool {
	return 'a' <= r && r <= 'z' || 'A' <= r && r <= 'Z' || '0' <= r && r <= '9' || r == '_' || r == '-'
}

func validTopic(name string) bool {
	return name != "" && name != "." && name != ".." && len(name) <= maxTopicLength &&
		!strings.ContainsFunc(name, func(r rune) bool { return !plainRune(r) && r != '.' })
}

func checkPrefix(prefix string) error {
	if !validTopic(prefix) || len(prefix) > maxPrefixLength {
		return fmt.Errorf("%s: %q cannot start a topic name: use up to %d ASCII letters, digits, dots, hyphens and underscores", fieldTopicPrefix, prefix, maxPrefixLength)
	}
	return nil
}

// defaultTopics are the topics of a table's rows, of its notices, and of begins and commits.
type defaultTopics struct{ rows, notices, transactions string }

// WritesTransactions implements sink.TransactionWriter.
func (*output) WritesTransactions() {}

func newDefaultTopics(prefix string, table *change.Table) (defaultTopics, error) {
	prefix = cmp.Or(prefix, table.Stream.TopicPrefix, defaultPrefix)
	if err := checkPrefix(prefix); err != nil {
		return defaultTopics{}, err
	}
	return defaultTopics{
		rows:         topicName(prefix, table.Database, table.Schema, table.Name),
		notices:      topicName(prefix, table.Database, "notices"),
		transactions: topicName(prefix, "transaction"),
	}, nil
}

// topicName joins names with dots. If Kafka cannot take them as they are, it adds
// their hash, so that "a b" and "a_b" never share a topic, in any run.
func topicName(prefix string, names ...string) string {
	topic, exact := prefix, true
	for _, name := range names {
		plain := strings.Map(func(r rune) rune {
			if plainRune(r) {
				return r
			}
			return '_'
		}, name)
		topic, exact = topic+"."+plain, exact && plain == name
	}
	if exact && len(topic) <= maxTopicLength {
		return topic
	}
	sum := sha256.Sum256([]byte(strings.Join(names, "\x00")))
	suffix := fmt.Sprintf(".%x", sum[:6])
	return topic[:min(len(topic), maxTopicLength-len(suffix))] + suffix
}
