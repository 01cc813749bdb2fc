package checkpoint

import (
	"maps"

	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/internal/sink/link"
)

// Extents has, for each table and log, how far the table's rows reach in the topic that they last went to.
// Earlier topics are forgotten, so that a topic for each day can be deleted when it is old.
//
// The inner maps are never changed in place, so maps.Clone gives Extents that can be changed.
type Extents map[link.Table]map[string]link.Extent

// Set records an extent. One without Ends is forgotten.
func (e *Extents) Set(table link.Table, log string, extent link.Extent) {
	logs := map[string]link.Extent{}
	maps.Copy(logs, (*e)[table])
	logs[log] = extent
	if len(extent.Ends) == 0 {
		delete(logs, log)
	}
	e.put(table, logs)
}

func (e *Extents) put(table link.Table, logs map[string]link.Extent) {
	if len(logs) == 0 {
		delete(*e, table)
		return
	}
	if *e == nil {
		*e = Extents{}
	}
	(*e)[table] = logs
}

// Logs returns the names of the logs that hold rows.
func (e Extents) Logs() map[string]bool {
	names := map[string]bool{}
	for _, logs := range e {
		for name := range logs {
			names[name] = true
		}
	}
	return names
}

// Appended records where a log has put rows. That is stored with the next acknowledgement.
func (k *Keeper) Appended(generation int, log string, appends []link.Append) {
	k.mu.Lock()
	defer k.mu.Unlock()
	if generation != k.generation {
		return
	}
	for _, each := range appends {
		extent := k.extents[each.Table][log]
		if extent.Topic != each.Topic {
			extent.Ends = nil
		}
		ends := make([]int64, max(len(extent.Ends), each.Partition+1))
		copy(ends, extent.Ends)
		ends[each.Partition] = each.To
		k.extents.Set(each.Table, log, link.Extent{Topic: each.Topic, ID: each.TopicID, Ends: ends})
	}
}
