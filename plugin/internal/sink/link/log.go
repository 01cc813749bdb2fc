package link

import "context"

// Log is a destination that only appends, such as Kafka. It has no place for receipts, so the
// checkpoint remembers where each table's rows went, and the input looks whether the log still reaches that far.
type Log interface {
	// Name is the same in every run of the same config, and holds no secret.
	Name() string
	// Extents tells how far some topics reach now. It leaves out those that it may not ask about.
	Extents(ctx context.Context, topics []string) (map[string]Extent, error)
}

// Extent is how far a topic reaches, or how far one table's rows in it do. It is never changed in place.
type Extent struct {
	Topic string `json:"topic"`
	// ID tells a topic from a later one of the same name. It is empty where the brokers give none.
	ID string `json:"id,omitempty"`
	// Ends has each partition's next offset. A topic that does not exist has none.
	Ends []int64 `json:"ends"`
}

// End returns 0 for a partition that does not exist.
func (e Extent) End(partition int) int64 {
	if partition >= len(e.Ends) {
		return 0
	}
	return e.Ends[partition]
}

// Place is a table's part of one partition.
type Place struct {
	Table     Table
	Topic     string
	Partition int
}

// Append is where a log has put some rows: from the offset From to just below To.
type Append struct {
	Place
	TopicID  string
	From, To int64
}

// LogInput is an Input as a Log sees it.
type LogInput interface {
	// AdmitTo is Input.Admit for a log.
	AdmitTo(ctx context.Context, log Log) bool
	// Appended takes the places of a batch's rows, before the batch is acknowledged.
	Appended(log Log, appends []Append)
	// Recheck has the input look at once whether the log has lost rows. If a broker
	// has said that it has, that was of at least one of `holes`: a client fails all that it holds with the same error.
	Recheck(ctx context.Context, log Log, holes []Place)
}

type logKey struct{ name string }

// AddLog lets the config's inputs find a log. Outputs that write to the same brokers can answer for each other.
func AddLog(resources StreamResources, log Log) {
	resources.SetGeneric(logKey{streamOf(resources) + " " + log.Name()}, log)
}

// FindLog returns the log with a name, if the stream has it.
func FindLog(resources StreamResources, name string) (Log, bool) {
	added, _ := resources.GetGeneric(logKey{streamOf(resources) + " " + name})
	log, found := added.(Log)
	return log, found
}
