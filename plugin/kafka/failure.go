package kafka

import (
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/internal/sink"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/change"
)

// connectFailure is the error for brokers that cannot be reached, or that turn the client away.
func connectFailure(err error) *sink.Error {
	return failure(nil, "", err, "check brokers, tls and sasl")
}

// writeFailure is the error for a record that a topic does not take.
func writeFailure(table *change.Table, position, topic string, err error) *sink.Error {
	return failure(table, position, fmt.Errorf("writing to the topic %s: %w", topic, err), "it is tried again")
}

func failure(table *change.Table, position string, err error, otherwise string) *sink.Error {
	if remedy := lastingRemedy(err); remedy != "" {
		return sink.Refuse(table, position, fmt.Errorf("%w; %s", err, remedy))
	}
	// A broker that restarts hangs up too, so this may pass.
	if errors.Is(err, io.EOF) {
		otherwise = "the broker hung up, as it does if tls or sasl is not what it expects"
	}
	return sink.Fail(table, position, fmt.Errorf("%w; %s", err, otherwise))
}

// lastingRemedy returns "" unless only a person can mend the error.
func lastingRemedy(err error) string {
	is := func(targets ...error) bool {
		return slices.ContainsFunc(targets, func(target error) bool { return errors.Is(err, target) })
	}
	_, untrusted := errors.AsType[*tls.CertificateVerificationError](err)
	_, notTLS := errors.AsType[tls.RecordHeaderError](err)
	switch {
	case is(kerr.UnknownTopicOrPartition):
		return "create the topic, or let the brokers create topics"
	case is(kerr.InvalidTopicException):
		return "choose another name with " + fieldTopic + "; Kafka takes two that differ only in . and _ for the same"
	case is(kerr.TopicAuthorizationFailed, kerr.ClusterAuthorizationFailed):
		return "grant the user Write and Describe on the topic"
	case is(kerr.MessageTooLarge, kerr.RecordListTooLarge):
		return "raise the topic's max.message.bytes to the output's " + fieldMaxMessageBytes
	case is(kerr.InvalidRecord):
		return "if the table has no key, its topic cannot be compacted"
	case is(kerr.UnsupportedCompressionType):
		return "choose another " + fieldCompression
	case is(kerr.SaslAuthenticationFailed, kerr.UnsupportedSaslMechanism, kerr.IllegalSaslState):
		return "check the mechanism, username and password in sasl"
	case untrusted:
		return "put the broker's CA in tls.root_cas_file, and name the broker as its certificate does"
	case notTLS:
		return "this port does not speak TLS; use the one that does, or set tls.enabled: false"
	}
	return ""
}
