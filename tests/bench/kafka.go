package main

import (
	"fmt"
	"path/filepath"

	"github.com/benthosmssqlcdc/benthos-mssql-cdc/tests/servers"
)

// exactlyOnce drains a backlog into kfake, or with the build tag "interop" into Apache Kafka.
func (b bench) exactlyOnce() error {
	s, err := shopWith(backlog{narrow, b.rows(300_000), 10})
	if err != nil {
		return err
	}
	defer s.close()
	broker, err := servers.StartKafka()
	if err != nil {
		return err
	}
	defer broker.Close()

	writing := func(name string, exactlyOnce bool) reader {
		r := b.connect(name, s, "").into(fmt.Sprintf("{cdc_kafka: {brokers: [%q], exactly_once: %t}}", broker.Address, exactlyOnce))
		// Each run has a topic of its own, and so starts without a checkpoint.
		r.cache = func(dir string) string {
			return fmt.Sprintf("kafka: {brokers: [%q], topic: %s}", broker.Address, filepath.Base(dir))
		}
		return r
	}
	// The broker's first run pays for its internal topics and, in Java, for compiling.
	if _, err := writing("", true).run(); err != nil {
		return err
	}
	return b.race(writing("at least once", false), writing("exactly once", true))
}
