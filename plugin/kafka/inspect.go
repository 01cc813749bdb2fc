package kafka

import (
	"context"
	"encoding/json"
	"slices"
	"strconv"
	"strings"

	"github.com/redpanda-data/benthos/v4/public/service"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/internal/sink"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/internal/sink/link"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/change"
)

func openInspector(fields string, resources *service.Resources) (sink.Inspector, error) {
	parsed, err := spec().ParseYAML(fields, nil)
	if err != nil {
		return nil, err
	}
	return newOutput(parsed, resources.Logger())
}

// route is a topic that a table's rows, or its notices, would go to.
type route struct {
	table  *change.Table
	topic  string
	notice bool
}

// Check asks the brokers about each table's topics, and creates none. What the login may not ask about passes.
func (o *output) Check(ctx context.Context, _ link.Owner, tables []change.Table) ([]link.Refusal, error) {
	if err := o.Connect(ctx); err != nil {
		return nil, err
	}
	var refusals []link.Refusal
	var routes []route
	for i := range tables {
		found, err := o.recorder.routes(&tables[i])
		if err != nil {
			refusals = append(refusals, sink.Refuse(&tables[i], "", err).Refusal)
		}
		routes = append(routes, found...)
	}
	unregistered, err := o.recorder.checkSchemas(ctx, routes)
	if err != nil {
		return nil, err
	}
	refusals = append(refusals, unregistered...)
	if len(routes) == 0 {
		return refusals, nil
	}

	topics, err := o.describe(ctx, routes)
	if err != nil {
		return nil, connectFailure(err)
	}
	told := map[string]bool{}
	for _, route := range routes {
		topic := topics[route.topic]
		err := topic.err
		if err == nil && topic.compacted && !o.recorder.hasKeys(route) {
			err = kerr.InvalidRecord
		}
		// All tables share the topic of their notices, and one refusal will do for it.
		if err == nil || route.notice && told[route.topic] {
			continue
		}
		told[route.topic] = true
		refusals = append(refusals, writeFailure(route.table, "", route.topic, err).Refusal)
	}
	return refusals, nil
}

// routes leaves out a topic whose name depends on more than the table.
func (r *recorder) routes(table *change.Table) ([]route, error) {
	if err := r.checkOrder(table); err != nil {
		return nil, err
	}
	defaults, err := r.defaultsOf(table)
	if err != nil {
		return nil, err
	}
	routes := []route{{table: table, topic: defaults.rows}}
	// The other formats send notices only if asked to.
	if table.Stream.Format == change.Envelope {
		routes = append(routes, route{table: table, topic: defaults.notices, notice: true})
	}
	if table.Stream.Transactions {
		routes = append(routes, route{table: table, topic: defaults.transactions, notice: true})
	}
	for i, route := range routes {
		field, template := r.templateFor(route.notice)
		if template == nil {
			continue
		}
		topic, known := topicFromTable(template, table)
		if known && !validTopic(topic) {
			return nil, notATopic(field)
		}
		routes[i].topic = topic
	}
	return slices.DeleteFunc(routes, func(route route) bool { return route.topic == "" }), nil
}

// topicFromTable tries a template on a message that has only the table's metadata.
func topicFromTable(template *service.InterpolatedString, table *change.Table) (topic string, known bool) {
	if topic, static := template.Static(); static {
		return topic, true
	}
	info, _ := json.Marshal(table) // strings, numbers and booleans cannot fail
	message := service.NewMessage(nil)
	message.MetaSet(change.MetaTableInfo, string(info))
	message.MetaSet(change.MetaDatabase, table.Database)
	message.MetaSet(change.MetaDatabaseSchema, table.Schema)
	message.MetaSet(change.MetaTable, table.Name)
	topic, err := template.TryString(message)
	// Metadata that the message lacks, such as the operation, reads as null.
	if err != nil || strings.Count(topic, "null") > strings.Count(strings.ToLower(table.Database+"."+table.String()), "null") {
		return "", false
	}
	return topic, true
}

func (r *recorder) hasKeys(route route) bool {
	return route.notice || r.key != nil || len(route.table.Key) > 0
}

// topicState is what the brokers say of a topic.
type topicState struct {
	// err is what any write would get.
	err       error
	compacted bool
}

func (o *output) describe(ctx context.Context, routes []route) (map[string]topicState, error) {
	states := map[string]topicState{}
	request := kmsg.NewPtrMetadataRequest()
	request.IncludeTopicAuthorizedOperations = true
	for _, route := range routes {
		if _, asked := states[route.topic]; !asked {
			states[route.topic] = topicState{}
			request.Topics = append(request.Topics, kmsg.MetadataRequestTopic{Topic: &route.topic})
		}
	}
	metadata, err := request.RequestWith(ctx, o.client)
	if err != nil {
		return nil, err
	}
	createsNone, compacted := o.readConfigs(ctx, metadata)
	var missing []string
	for _, topic := range metadata.Topics {
		switch {
		case topic.Topic == nil:
		case topic.ErrorCode == kerr.UnknownTopicOrPartition.Code:
			missing = append(missing, *topic.Topic)
		default:
			states[*topic.Topic] = topicState{err: writeError(topic), compacted: compacted[*topic.Topic]}
		}
	}
	uncreatable, err := o.uncreatable(ctx, missing, createsNone)
	for topic, why := range uncreatable {
		states[topic] = topicState{err: why}
	}
	return states, err
}

// uncreatable returns why each of some missing topics would stay so.
func (o *output) uncreatable(ctx context.Context, missing []string, createsNone bool) (map[string]error, error) {
	if len(missing) == 0 {
		return nil, nil
	}
	existing, err := lookUp(ctx, o.client, false)
	if err != nil {
		return nil, err
	}
	taken, reasons := map[string]string{}, map[string]error{}
	for topic := range existing {
		taken[folded(topic)] = topic
	}
	var free []string
	for _, topic := range slices.Sorted(slices.Values(missing)) {
		if other := taken[folded(topic)]; other != "" && other != topic {
			reasons[topic] = collision(other)
			continue
		}
		taken[folded(topic)], free = topic, append(free, topic)
	}
	if !createsNone {
		return reasons, nil
	}
	if !o.topics.create {
		for _, topic := range free {
			reasons[topic] = missingTopic(nil)
		}
		return reasons, nil
	}
	answers, err := kadm.NewClient(o.client).ValidateCreateTopics(ctx, -1, -1, nil, free...)
	for topic, answer := range answers {
		if answer.Err != nil {
			reasons[topic] = missingTopic(answer.Err)
		}
	}
	return reasons, err
}

func writeError(topic kmsg.MetadataResponseTopic) error {
	// The operations are bits, and below zero where the broker does not give them.
	forbidden := topic.AuthorizedOperations > 0 && topic.AuthorizedOperations&(1<<kmsg.ACLOperationWrite) == 0
	switch {
	case topic.ErrorCode == 0 && forbidden:
		return kerr.TopicAuthorizationFailed
	case kerr.IsRetriable(kerr.ErrorForCode(topic.ErrorCode)):
		return nil
	}
	return kerr.ErrorForCode(topic.ErrorCode)
}

// readConfigs tells whether the brokers refuse to create topics, and which topics are compacted.
// Writing needs no right to read these, so a failure only leaves them unknown.
func (o *output) readConfigs(ctx context.Context, metadata *kmsg.MetadataResponse) (createsNone bool, compacted map[string]bool) {
	const autoCreate, cleanupPolicy = "auto.create.topics.enable", "cleanup.policy"
	request := kmsg.NewPtrDescribeConfigsRequest()
	ask := func(kind kmsg.ConfigResourceType, name, config string) {
		request.Resources = append(request.Resources, kmsg.DescribeConfigsRequestResource{ResourceType: kind, ResourceName: name, ConfigNames: []string{config}})
	}
	if len(metadata.Brokers) > 0 {
		ask(kmsg.ConfigResourceTypeBroker, strconv.Itoa(int(metadata.Brokers[0].NodeID)), autoCreate)
	}
	for _, topic := range metadata.Topics {
		if topic.ErrorCode == 0 && topic.Topic != nil {
			ask(kmsg.ConfigResourceTypeTopic, *topic.Topic, cleanupPolicy)
		}
	}
	response, err := request.RequestWith(ctx, o.client)
	if err != nil {
		return false, nil
	}
	compacted = map[string]bool{}
	for _, resource := range response.Resources {
		for _, config := range resource.Configs {
			switch {
			case config.Value == nil:
			case config.Name == autoCreate:
				createsNone = *config.Value == "false"
			case config.Name == cleanupPolicy:
				compacted[resource.ResourceName] = strings.Contains(*config.Value, "compact")
			}
		}
	}
	return createsNone, compacted
}
