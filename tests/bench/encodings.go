package main

import (
	"fmt"

	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/sr/srfake"
)

// kafkaEncodings drains a backlog into Kafka in each encoding, beside plain JSON in the same format.
func (b bench) kafkaEncodings() error {
	s, err := shopWith(backlog{narrow, b.rows(200_000), 10})
	if err != nil {
		return err
	}
	defer s.close()
	for _, format := range []string{"envelope", "debezium"} {
		if err := b.raceEncodings(s, format); err != nil {
			return err
		}
	}
	return nil
}

func (b bench) raceEncodings(s *shop, format string) error {
	cluster, err := kfake.NewCluster(kfake.AllowAutoTopicCreation())
	if err != nil {
		return err
	}
	defer cluster.Close()
	registry := srfake.New()
	defer registry.Close()
	writing := func(encoding, more string) reader {
		output := fmt.Sprintf("{cdc_kafka: {brokers: [%q], encoding: %s%s}}", cluster.ListenAddrs()[0], encoding, more)
		return b.connect(format+", "+encoding, s, ", format: "+format).into(output)
	}
	return b.race(writing("json", ""), writing("avro", fmt.Sprintf(", schema_registry: {url: %q}", registry.URL())), writing("json_with_schema", ""))
}
