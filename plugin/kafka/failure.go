package kafka

import (
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"slices"
	"syscall"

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

// missingTopic is the error for a topic that nobody creates. `denied` is nil, or why the output could not.
func missingTopic(denied error) error {
	if denied != nil {
		return remedied{fmt.Errorf("it does not exist, and cannot be created: %w", denied), "create the topic, or grant the user Create on it"}
	}
	return remedied{errors.New("it does not exist"), "create the topic, or set " + fieldCreateTopics + ": true"}
}

func failure(table *change.Table, position string, err error, otherwise string) *sink.Error {
	if lastingRemedy(err) != "" {
		return sink.Refuse(table, position, explained(err, otherwise))
	}
	return sink.Fail(table, position, explained(err, otherwise))
}

// remedied is an error that only a person can mend, and that comes with its own remedy.
type remedied struct {
	cause  error
	remedy string
}

func (r remedied) Error() string { return r.cause.Error() }
func (r remedied) Unwrap() error { return r.cause }

// explanation is an error with its remedy.
type explanation struct {
	cause   error
	remedy  string
	lasting bool
}

func (e *explanation) Error() string { return e.cause.Error() + "; " + e.remedy }
func (e *explanation) Unwrap() error { return e.cause }

// Unreachable tells the input that waiting can mend it.
func (e *explanation) Unreachable() bool { return !e.lasting }

// explained adds the remedy to an error, or `otherwise` to one that may pass. It returns nil for nil.
func explained(err error, otherwise string) error {
	if _, done := errors.AsType[*explanation](err); done || err == nil {
		return err
	}
	if remedy := lastingRemedy(err); remedy != "" {
		return &explanation{err, remedy, true}
	}
	// A broker that restarts hangs up too, so this may pass.
	if errors.Is(err, io.EOF) || errors.Is(err, syscall.ECONNRESET) {
		otherwise = "the broker hung up, as it does if tls or sasl is not what it expects, or if " + fieldMaxMessageBytes + " is above its limit for a request"
	}
	if errors.Is(err, kerr.ProducerFenced) || errors.Is(err, kerr.InvalidProducerEpoch) || errors.Is(err, kerr.InvalidTxnState) {
		otherwise = "the brokers have ended the transaction, as they do if a batch takes longer than twice the output's " + fieldTimeout +
			", or if another pipeline has the same checkpoint_key"
	}
	return &explanation{err, otherwise, false}
}

// lastingRemedy returns "" unless only a person can mend the error.
func lastingRemedy(err error) string {
	is := func(targets ...error) bool {
		return slices.ContainsFunc(targets, func(target error) bool { return errors.Is(err, target) })
	}
	_, untrusted := errors.AsType[*tls.CertificateVerificationError](err)
	_, notTLS := errors.AsType[tls.RecordHeaderError](err)
	known, hasRemedy := errors.AsType[remedied](err)
	switch {
	case hasRemedy:
		return known.remedy
	case is(kerr.InvalidTopicException):
		return "choose another name with " + fieldTopic
	case is(kerr.TransactionalIDAuthorizationFailed):
		return "grant the user Write and Describe on the transactional ids that start with mssql_cdc."
	case is(kerr.InvalidTransactionTimeout):
		return "set the output's " + fieldTimeout + " to half of the brokers' transaction.max.timeout.ms, or less"
	case is(kerr.TopicAuthorizationFailed, kerr.ClusterAuthorizationFailed):
		return "grant the user Write and Describe on the topic"
	case is(kerr.MessageTooLarge, kerr.RecordListTooLarge):
		return "raise the topic's max.message.bytes to the output's " + fieldMaxMessageBytes
	case is(kerr.InvalidRecord):
		return "if the table has no key, its topic cannot be compacted"
	case is(kerr.UnsupportedCompressionType):
		return "choose another " + fieldCompression
	case is(kerr.SaslAuthenticationFailed, kerr.UnsupportedSaslMechanism, kerr.IllegalSaslState):
		return "check the mechanism and the login in sasl"
	case untrusted:
		return "put the broker's CA in tls.root_cas_file, and name the broker as its certificate does"
	case notTLS:
		return "this port does not speak TLS; use the one that does, or set tls.enabled: false"
	}
	return ""
}
