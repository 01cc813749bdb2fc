package resume

import (
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/internal/sink/link"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/checkpoint"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/lsn"
)

// GoBack moves tables back to what a destination still holds of them. Decide then finds whether the server
// has the changes since, or there is a gap. ordered is false if batches may have overtaken each other.
func GoBack(state checkpoint.State, destination string, lost []link.Receipt, ordered bool) checkpoint.State {
	state = state.Clone()
	state.Serials = state.Serials.Clone()
	held := map[link.Table]link.Receipt{}
	for _, receipt := range lost {
		held[receipt.Table] = receipt
		state.Serials.Set(destination, receipt.Table, receipt.Serial)
	}
	for i := range state.Tables {
		entry := &state.Tables[i]
		receipt, wentBack := held[entry.Table()]
		if !wentBack {
			continue
		}
		if !ordered {
			receipt.Position = ""
		}
		entry.WentBack = destination
		if back := lsn.Before(firstLacking(receipt, entry.Origin, state.Epoch)); back.Less(entry.Position) {
			entry.Mark = checkpoint.Mark{Position: back}
		}
	}
	return state
}

// firstLacking returns the lowest LSN of which a destination may lack changes. A position of an earlier epoch says nothing of today's LSNs.
func firstLacking(receipt link.Receipt, origin lsn.LSN, epoch uint16) lsn.LSN {
	first := lsn.Max(origin, lsn.First)
	if position, itsEpoch, ok := lsn.ParsePosition(receipt.Position); ok && itsEpoch == epoch {
		first = lsn.Max(first, position.LSN)
	}
	if through, itsEpoch, ok := lsn.ParsePosition(receipt.Through); ok && itsEpoch == epoch {
		first = lsn.Max(first, through.Needs())
	}
	return first
}
