package postgres

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/redpanda-data/benthos/v4/public/service"

	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/internal/sink"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/internal/sink/link"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/change"
)

// maxTables bounds one transaction at first. Creating a table takes about five locks, and a whole server has 6,400 by default.
const maxTables = 500

// part is the messages of one transaction: nearly always a whole batch.
type part struct {
	// input is nil if the messages have lost their context.
	input link.Input
	// tenures has those of the messages, in their order.
	tenures  []change.Tenure
	routes   []*route
	messages []routedMessage
	// inserts counts the messages whose metadata calls them that.
	inserts int
}

// isBulkInsert reports whether the part seems to be many inserts into one table, and nothing else.
func (p *part) isBulkInsert() bool {
	return len(p.routes) == 1 && p.inserts == len(p.messages) && p.inserts >= copyRows
}

// route leads from a source table to one in Postgres.
type route struct {
	// source is as the first message describes it.
	source *change.Table
	name   tableName
	first  *service.Message
	// index is its place in part.routes.
	index int
}

func (r *route) sourceTable() link.Table {
	return link.Table{Schema: r.source.Schema, Name: r.source.Name}
}

// share is one database's part of a table. That is the whole table, unless it is merged.
type share struct {
	name     tableName
	database string
}

func (r *route) share() share { return share{r.name, r.source.Database} }

type routedMessage struct {
	message *service.Message
	route   *route
}

// router cuts a batch into parts. It reads only metadata, so that the receipts can be asked for before the rows are decoded.
type router struct {
	settings *settings
	parser   *change.Parser
	// maxTables bounds a part.
	maxTables int
	parts     []*part
	// messages has room for those of all parts.
	messages []routedMessage
	// byAsked and byName have the last part's routes, by settings.askedName and by the name in Postgres.
	byAsked map[share]*route
	byName  map[tableName]*route
	// recent is the route of the part's last message, which spares most a look-up.
	recent      *route
	recentAsked tableName
}

// add also routes a message that a processor failed on, so that its table's watermark waits for it.
func (r *router) add(message *service.Message) error {
	source, err := r.parser.Table(message)
	operation, _ := message.MetaGet(change.MetaOperation)
	if source != nil && !r.isPassedOver(message, change.Op(operation)) {
		err = cmp.Or(err, r.route(source, message, change.Op(operation)))
	}
	if err != nil {
		return sink.RefuseMessage(message, err)
	}
	return nil
}

func (r *router) route(source *change.Table, message *service.Message, labelled change.Op) error {
	asked, err := r.settings.askedName(source, message)
	if err != nil {
		return err
	}
	input, _ := link.InputOf(message.Context())
	if len(r.parts) == 0 || r.last().input != input {
		r.startPart(input)
	}
	if r.recent == nil || r.recent.source != source || r.recentAsked != asked {
		way, err := r.routeFor(source, asked, message)
		if err != nil {
			return err
		}
		r.recent, r.recentAsked = way, asked
	}

	current := r.last()
	current.messages = append(current.messages, routedMessage{message, r.recent})
	if labelled == change.Insert {
		current.inserts++
	}
	tenure, found := change.TenureOf(message.Context())
	if found && (current.tenures == nil || current.tenures[len(current.tenures)-1] != tenure) {
		current.tenures = append(current.tenures, tenure)
	}
	return nil
}

// isPassedOver reports whether the message is a notice that nothing is written for.
func (r *router) isPassedOver(message *service.Message, labelled change.Op) bool {
	if labelled != "" && !isPassedOver(labelled) {
		return false
	}
	// The text decides, since a mapping may have changed or removed the metadata.
	event, err := r.parser.Parse(message)
	return err == nil && isPassedOver(event.Op)
}

func isPassedOver(op change.Op) bool { return op.IsNotice() && op != change.SnapshotEnd }

func (r *router) last() *part { return r.parts[len(r.parts)-1] }

func (r *router) startPart(input link.Input) {
	if len(r.parts) > 0 {
		r.messages = r.last().messages[len(r.last().messages):]
	}
	r.parts = append(r.parts, &part{input: input, messages: r.messages})
	r.byAsked, r.byName, r.recent = map[share]*route{}, map[tableName]*route{}, nil
}

func (r *router) routeFor(source *change.Table, asked tableName, message *service.Message) (*route, error) {
	way := r.byAsked[share{asked, source.Database}]
	if way == nil {
		way = r.byName[r.settings.fit(source, asked)]
	}
	switch {
	case way != nil && way.source == source:
		return way, nil
	case way != nil && !r.settings.mayShare(way.source, source):
		return nil, collision(way.name, way.source, source)
	case way != nil && isKeptAlike(way.source, source):
		return way, nil
	case way != nil, len(r.last().routes) == r.maxTables:
		r.startPart(r.last().input)
	}
	way = &route{source: source, name: r.settings.fit(source, asked), first: message, index: len(r.last().routes)}
	r.last().routes = append(r.last().routes, way)
	r.byAsked[share{asked, source.Database}], r.byName[way.name] = way, way
	return way, nil
}

func collision(name tableName, other, source *change.Table) error {
	remedy := "Set schema or table so that each has its own"
	if other.Schema == source.Schema && other.Name == source.Name {
		remedy = separateOrMerge
	}
	return fmt.Errorf("the name %s collides with that for %s in the database %s. %s", name, other, other.Database, remedy)
}

// mayShare reports whether the rows of two sources may go to one table.
func (s *settings) mayShare(a, b *change.Table) bool {
	return a.Name == b.Name && a.Schema == b.Schema && (s.merge || a.Database == b.Database)
}

// isKeptAlike reports whether two descriptions of a table agree in all that a transaction decides once.
func isKeptAlike(a, b *change.Table) bool {
	first, second := a.Stream, b.Stream
	first.Pass, second.Pass = "", ""
	return a.Database == b.Database && first == second && slices.Equal(a.Key, b.Key)
}
