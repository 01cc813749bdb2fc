package campaign

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
)

// Destination is one of the product's outputs, in one mode.
type Destination string

// Witness is an endpoint that records every message, behind Benthos's own HTTP output. The others keep a copy.
const (
	Witness         Destination = "witness"
	postgresReplica Destination = "cdc_postgres"
	postgresSoft    Destination = "cdc_postgres with soft deletes"
	postgresSCD2    Destination = "cdc_postgres with scd2"
	httpEndpoint    Destination = "cdc_http"
	s3Bucket        Destination = "cdc_s3"
	kafkaTopics     Destination = "cdc_kafka"
)

// Copies are the destinations whose content must end equal to the source.
var Copies = []Destination{postgresReplica, postgresSoft, postgresSCD2, httpEndpoint, s3Bucket, kafkaTopics}

func (d Destination) isPostgres() bool {
	return d == postgresReplica || d == postgresSoft || d == postgresSCD2
}

// store is the server behind a Destination.
type store interface {
	// output returns the pipeline's output, as one line of YAML.
	output() string
	// check compares what it holds with the source. The evidence has no messages.
	check(e evidence) error
	close()
}

func (s *schedule) openStore(world World) store {
	switch s.config.destination {
	case Witness:
		s.sink = newSink(s.trap, s.journal, s.wire)
		return witness{s.sink}
	case httpEndpoint:
		s.sink = newSink(s.trap, s.journal, s.wire)
		return endpoint{s.sink}
	case s3Bucket:
		return newBucket(s.wire)
	case kafkaTopics:
		return newBroker(s.wire)
	}
	s.postgres = newPostgres(world.Postgres, s.config.destination, s.wire)
	return s.postgres
}

type witness struct{ *sink }

func (w witness) output() string {
	return fmt.Sprintf("{processors: [{archive: {format: json_array}}], http_client: {url: %q, retries: 0, timeout: 60s}}", w.server.URL)
}

func (w witness) check(e evidence) error {
	e.received = w.messages()
	return e.check()
}

type endpoint struct{ *sink }

func (p endpoint) output() string { return fmt.Sprintf("{cdc_http: {url: %q}}", p.server.URL) }

func (p endpoint) check(e evidence) error { return e.checkLog(p.messages()) }

// checkLog is for a destination that keeps the messages.
func (e evidence) checkLog(messages []message) error {
	e.received = messages
	return cmp.Or(e.nothingIsInvented(), e.positionsAreUnique(), e.replicasAreEqual())
}

// checkRows is for a destination that keeps the rows.
func (e evidence) checkRows(t *table, rows []row) error {
	source, surplus := map[string]row{}, map[string]int{}
	for number, r := range t.rows {
		if e.config.sends(r) {
			source[r.version()], surplus[r.version()] = r, -t.count(number)
		}
	}
	for _, r := range rows {
		if !r.equal(source[r.version()]) {
			return fmt.Errorf("the copy of %s has %.200s, and the source has %.200s", t.name, r, source[r.version()])
		}
		surplus[r.version()]++
	}
	for _, version := range slices.Sorted(maps.Keys(surplus)) {
		if surplus[version] != 0 {
			return fmt.Errorf("the copy of %s has %s %+d times beside the source", t.name, version, surplus[version])
		}
	}
	return nil
}
