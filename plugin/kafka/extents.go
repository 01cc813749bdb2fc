package kafka

import (
	"context"
	"errors"
	"maps"
	"slices"
	"strings"

	"github.com/redpanda-data/benthos/v4/public/service"
	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/internal/sink/link"
)

// The output is a link.Log: it tells the input where rows went, and how far topics reach now.

// Name implements link.Log. Other brokers are another destination, whose topics may be mirrors with other offsets.
func (o *output) Name() string {
	return outputName + " (" + strings.Join(slices.Sorted(slices.Values(o.connection.brokers)), ",") + ")"
}

// Extents implements link.Log.
func (o *output) Extents(ctx context.Context, topics []string) (map[string]link.Extent, error) {
	infos, err := lookUpPatiently(ctx, o.client, false, spreadTime, topics...)
	if err != nil {
		return nil, connectFailure(err)
	}
	extents, partitions := map[string]link.Extent{}, map[string]int{}
	for topic, info := range infos {
		if id, _ := o.topics.id(topic); info.err != nil || id != info.idText() {
			o.topics.forget(topic)
		}
		switch {
		case info.err == nil:
			partitions[topic] = len(info.leaders)
		case info.isMissing():
			extents[topic] = link.Extent{Topic: topic}
		case !errors.Is(info.err, kerr.TopicAuthorizationFailed):
			return nil, info.err
		}
	}
	// Going back for a broker that only lags would repeat changes, or report a gap that is none.
	existing, _ := knownToController(ctx, o.client, slices.Collect(maps.Keys(extents))) // without its answer the broker's stands
	for _, topic := range existing {
		delete(extents, topic)
	}
	ends, err := endOffsets(ctx, o.client, partitions)
	if err != nil {
		return nil, err
	}
	for topic := range partitions {
		extents[topic] = link.Extent{Topic: topic, ID: infos[topic].idText(), Ends: ends[topic]}
	}
	return extents, nil
}

func logInputOf(message *service.Message) (link.LogInput, bool) {
	input, _ := link.InputOf(message.Context())
	logInput, linked := input.(link.LogInput)
	return logInput, linked
}

// placeOf is for an entry that the client has given a partition.
func (o *output) placeOf(batch service.MessageBatch, e *entry) link.Place {
	place := link.Place{Topic: e.Topic, Partition: int(e.Partition)}
	// The message has become a record, so its table can be read.
	if table, err := o.parser.Table(batch[e.index]); err == nil {
		place.Table = link.Table{Schema: table.Schema, Name: table.Name}
	}
	return place
}

// reportAppends tells the inputs where the rows among some written entries lie.
func (o *output) reportAppends(batch service.MessageBatch, written []entry) {
	type source struct {
		input link.LogInput
		place link.Place
	}
	appends, indexes := map[link.LogInput][]link.Append{}, map[source]int{}
	for i := range written {
		e := &written[i]
		input, linked := logInputOf(batch[e.index])
		// A broker that finds a record to be a repeat may give no offset.
		if !linked || e.notice || e.Offset < 0 {
			continue
		}
		key := source{input, o.placeOf(batch, e)}
		if index, begun := indexes[key]; begun {
			appends[input][index].To = e.Offset + 1
			continue
		}
		id, _ := o.topics.id(e.Topic)
		indexes[key] = len(appends[input])
		appends[input] = append(appends[input], link.Append{Place: key.place, TopicID: id, From: e.Offset, To: e.Offset + 1})
	}
	for input, list := range appends {
		input.Appended(o, list)
	}
}

// reportLosses has the input look for lost rows, if the errors of a write hint at any.
func (o *output) reportLosses(ctx context.Context, batch service.MessageBatch, failures []failedEntry) {
	holes := map[link.LogInput]map[link.Place]bool{}
	for _, failed := range failures {
		gone := errors.Is(failed.err, kerr.UnknownTopicID) || errors.Is(failed.err, kerr.UnknownTopicOrPartition)
		if gone {
			o.topics.forget(failed.Topic)
		}
		// The broker lacks the record that was acknowledged before this one.
		hole := errors.Is(failed.err, kerr.OutOfOrderSequenceNumber) && !failed.notice && failed.Partition >= 0
		input, linked := logInputOf(batch[failed.index])
		if !linked || !gone && !hole {
			continue
		}
		if holes[input] == nil {
			holes[input] = map[link.Place]bool{}
		}
		if hole {
			holes[input][o.placeOf(batch, failed.entry)] = true
		}
	}
	for input, places := range holes {
		input.Recheck(ctx, o, slices.Collect(maps.Keys(places)))
	}
}
