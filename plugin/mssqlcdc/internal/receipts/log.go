package receipts

import (
	"context"
	"fmt"
	"maps"
	"slices"

	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/internal/sink/link"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/checkpoint"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/resume"
)

// loss is what a log still holds of a table that it has lost rows of.
type loss struct {
	// left has no Ends if the topic is gone.
	left link.Extent
	// partitions are those that have become shorter.
	partitions []int
}

// lossesOf compares where each table's rows were put with how far some topics reach now.
func lossesOf(written checkpoint.Extents, log string, topics map[string]link.Extent) map[link.Table]loss {
	losses := map[link.Table]loss{}
	for table, logs := range written {
		had := logs[log]
		now, known := topics[had.Topic]
		if !known {
			continue
		}
		replaced := had.ID != "" && now.ID != "" && had.ID != now.ID
		if replaced || len(now.Ends) == 0 {
			losses[table] = loss{}
			continue
		}
		for partition, end := range had.Ends {
			if now.End(partition) < end {
				shorten(losses, table, had, partition, now.End(partition))
			}
		}
	}
	return losses
}

// shorten records that a table's rows in a partition are lost from an offset on.
func shorten(losses map[link.Table]loss, table link.Table, had link.Extent, partition int, end int64) {
	lost, begun := losses[table]
	switch {
	case !begun:
		lost.left = link.Extent{Topic: had.Topic, ID: had.ID, Ends: slices.Clone(had.Ends)}
	case len(lost.left.Ends) == 0: // all of them are
		return
	}
	lost.left.Ends[partition], lost.partitions = end, append(lost.partitions, partition)
	losses[table] = lost
}

// goBackWithLog moves each table to before its first lost row, or to its origin where the history does not tell where that was.
func goBackWithLog(state checkpoint.State, log string, losses map[link.Table]loss, written *history) checkpoint.State {
	extents := maps.Clone(state.Extents)
	var receipts []link.Receipt
	for table, lost := range losses {
		var throughs []string
		for _, partition := range lost.partitions {
			throughs = append(throughs, written.through(log, link.Place{Table: table, Topic: lost.left.Topic, Partition: partition}, lost.left.Ends[partition]))
		}
		receipt := link.Receipt{Table: table}
		if len(throughs) > 0 {
			receipt.Through = slices.Min(throughs)
		}
		receipts = append(receipts, receipt)
		extents.Set(table, log, lost.left)
	}
	back := resume.GoBack(state, log, receipts, true)
	back.Extents, back.Serials = extents, state.Serials
	return back
}

// askLog returns how far the topics reach that hold a state's rows.
func askLog(ctx context.Context, log link.Log, state checkpoint.State) (map[string]link.Extent, error) {
	topics := map[string]bool{}
	for _, logs := range state.Extents {
		if extent, written := logs[log.Name()]; written {
			topics[extent.Topic] = true
		}
	}
	if len(topics) == 0 {
		return map[string]link.Extent{}, nil
	}
	extents, err := log.Extents(ctx, slices.Sorted(maps.Keys(topics)))
	if err != nil {
		return nil, fmt.Errorf("cannot ask the destination %s what it holds: %w", log.Name(), err)
	}
	return extents, nil
}

// FollowLog returns the state that a reader would go back to if it started now, and whether the log has lost anything.
func FollowLog(ctx context.Context, log link.Log, state checkpoint.State) (_ checkpoint.State, wentBack bool, _ error) {
	topics, err := askLog(ctx, log, state)
	losses := lossesOf(state.Extents, log.Name(), topics)
	if len(losses) == 0 {
		return state, false, err
	}
	return goBackWithLog(state, log.Name(), losses, &history{}), true, nil
}

// AdmitTo is link.LogInput.AdmitTo for a batch of a generation. It compares before the
// generation's first write, which could otherwise fill the place of rows that were lost while no reader ran.
func (t *Tracker) AdmitTo(ctx context.Context, generation int, log link.Log) bool {
	if compared, _ := t.compared.Load(log.Name()); compared != generation {
		// If the brokers cannot be asked, the write says why.
		if t.compareLog(ctx, log) == nil {
			t.compared.Store(log.Name(), generation)
		}
	}
	return generation == t.config.Keeper.Generation()
}

// Appended is link.LogInput.Appended. A row that lands below where an earlier one lay shows that one to be lost.
func (t *Tracker) Appended(generation int, log link.Log, appends []link.Append) {
	state := t.config.Keeper.Acknowledged()
	if state.Generation != generation || t.followLosses(state, log.Name(), lossesOf(state.Extents, log.Name(), before(appends, state.Extents, log.Name()))) {
		return
	}
	t.history.add(log.Name(), appends, state)
	t.config.Keeper.Appended(generation, log.Name(), appends)
}

// before returns how far the topics reached just before some appends. The other partitions count as whole.
func before(appends []link.Append, written checkpoint.Extents, log string) map[string]link.Extent {
	partitions := map[string]int{}
	for _, logs := range written {
		partitions[logs[log].Topic] = max(partitions[logs[log].Topic], len(logs[log].Ends))
	}
	for _, each := range appends {
		partitions[each.Topic] = max(partitions[each.Topic], each.Partition+1)
	}
	topics := map[string]link.Extent{}
	for _, each := range appends {
		if _, begun := topics[each.Topic]; !begun {
			topics[each.Topic] = link.Extent{ID: each.TopicID, Ends: slices.Repeat([]int64{unknownEnd}, partitions[each.Topic])}
		}
		ends := topics[each.Topic].Ends
		ends[each.Partition] = min(ends[each.Partition], each.From)
	}
	return topics
}

// Recheck is link.LogInput.Recheck. A generation that has ended has gone back for these holes already.
func (t *Tracker) Recheck(ctx context.Context, generation int, log link.Log, holes []link.Place) {
	state := t.config.Keeper.Acknowledged()
	if state.Generation != generation {
		return
	}
	ctx, cancel := context.WithTimeout(ctx, askTime)
	defer cancel()
	// Without an answer the next comparison finds the rest.
	topics, _ := askLog(ctx, log, state)
	losses := lossesOf(state.Extents, log.Name(), topics)
	if !slices.ContainsFunc(holes, func(hole link.Place) bool { return explains(losses, state.Extents, log.Name(), hole) }) {
		for _, hole := range holes {
			t.addUnmeasured(losses, state.Extents, log.Name(), hole)
		}
	}
	t.followLosses(state, log.Name(), losses)
}

// explains reports whether one of the losses is in a place's partition.
func explains(losses map[link.Table]loss, written checkpoint.Extents, log string, place link.Place) bool {
	for table, lost := range losses {
		inPartition := len(lost.left.Ends) == 0 || slices.Contains(lost.partitions, place.Partition)
		if inPartition && written[table][log].Topic == place.Topic {
			return true
		}
	}
	return false
}

// addUnmeasured is for a partition that has lost rows and is no shorter, as when another producer has
// written to it since. Any row that this process has put there may be gone.
func (t *Tracker) addUnmeasured(losses map[link.Table]loss, written checkpoint.Extents, log string, place link.Place) {
	for table, logs := range written {
		had := logs[log]
		if had.Topic != place.Topic && table == place.Table {
			losses[table] = loss{}
		}
		if had.Topic != place.Topic || had.End(place.Partition) == 0 {
			continue
		}
		shorten(losses, table, had, place.Partition, t.history.first(log, link.Place{Table: table, Topic: place.Topic, Partition: place.Partition}))
	}
}

// compareLog takes the state first, so that a write in between cannot look like a loss.
func (t *Tracker) compareLog(ctx context.Context, log link.Log) error {
	ctx, cancel := context.WithTimeout(ctx, askTime)
	defer cancel()
	state := t.config.Keeper.Acknowledged()
	topics, err := askLog(ctx, log, state)
	t.followLosses(state, log.Name(), lossesOf(state.Extents, log.Name(), topics))
	return err
}

// followLosses ends the state's generation if there are any, and reports whether there are.
func (t *Tracker) followLosses(state checkpoint.State, log string, losses map[link.Table]loss) bool {
	if len(losses) == 0 {
		return false
	}
	restarted := t.config.Keeper.Restart(state.Generation, func(state checkpoint.State) checkpoint.State {
		return goBackWithLog(state, log, losses, &t.history)
	})
	if restarted {
		table := slices.MinFunc(slices.Collect(maps.Keys(losses)), compareTables)
		t.config.Log.Warnf("%s: the destination %s has lost changes that it had acknowledged, because the topic %s was deleted or a broker has lost its end. The input goes back with it.",
			andMore(table, len(losses)), log, state.Extents[table][log].Topic)
	}
	return true
}
