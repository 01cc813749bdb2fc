package delivery

import (
	"fmt"
	"slices"
	"strings"

	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/internal/sink/link"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/change"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/format"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/lsn"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/sqlserver"
)

const silenceRemedy = "The output is slow or down, or its batching policy cannot fill: that waits for messages which are only " +
	"sent after this batch. Give the policy a period, or gather with batch.wait instead."

// maxTablesNamed keeps the line short when a batch holds a whole database.
const maxTablesNamed = 3

// explain takes the wait's cause, which may be nil.
func (w *wait) explain(cause *refusal) *Block {
	candidates := w.messages
	var why string
	switch {
	case cause.isUncaught():
		candidates = w.refused(cause.Refusal)
		why = fmt.Sprintf("%s does not take it: %s", cause.destination, sentence(cause.Reason))
	case w.rejected != nil:
		// Another output's error can hold a response or a row, so it is kept out of the cache and of /ready.
		candidates = w.rejected
		why = "The output rejects it, and the reader's log has the error. Mend the destination, or the processor that fails on it."
	case cause != nil:
		why = fmt.Sprintf("No acknowledgement comes. The last write to %s failed: %s", cause.destination, sentence(cause.Reason))
	default:
		why = "No acknowledgement comes. " + silenceRemedy
	}

	block := &Block{Position: candidates[0].PositionText(), Since: w.since}
	tables := tablesOf(candidates)
	if len(tables) == 1 {
		block.Table = tables[0]
	}
	block.Reason = fmt.Sprintf("%s: delivery is blocked %s. %s Nothing is skipped.", list(tables), place(candidates), why)
	if len(tables) == 1 {
		block.Reason += howToSee(candidates)
	}
	return block
}

// refused returns the messages that a refusal can be about. A processor may have changed the table or the position that it names.
func (w *wait) refused(reported link.Refusal) []format.Message {
	candidates := w.messages
	if w.rejected != nil {
		candidates = w.rejected
	}
	if ofIt := ofTable(candidates, reported.Table); len(ofIt) > 0 {
		candidates = ofIt
	}
	if at := atPosition(candidates, reported.Position); len(at) > 0 {
		candidates = at
	}
	return candidates
}

// ofTable returns all the messages if no table is named.
func ofTable(messages []format.Message, table link.Table) (found []format.Message) {
	if table == (link.Table{}) {
		return messages
	}
	for _, each := range messages {
		if each.Table.Info.Schema == table.Schema && each.Table.Info.Name == table.Name {
			found = append(found, each)
		}
	}
	return found
}

func atPosition(messages []format.Message, position string) (found []format.Message) {
	if position == "" {
		return nil
	}
	for _, each := range messages {
		if each.PositionText() == position {
			found = append(found, each)
		}
	}
	return found
}

func tablesOf(messages []format.Message) (names []string) {
	seen := map[*format.Table]bool{}
	for _, each := range messages {
		if seen[each.Table] {
			continue
		}
		seen[each.Table] = true
		// A table has one description for its snapshot, and one for each capture instance.
		if name := each.Table.Info.String(); !slices.Contains(names, name) {
			names = append(names, name)
		}
	}
	return names
}

func list(tables []string) string {
	if len(tables) <= maxTablesNamed {
		return strings.Join(tables, ", ")
	}
	return fmt.Sprintf("%s and %d more", strings.Join(tables[:maxTablesNamed], ", "), len(tables)-maxTablesNamed)
}

func place(messages []format.Message) string {
	if len(messages) == 1 {
		return "at position " + messages[0].PositionText()
	}
	return fmt.Sprintf("in %d messages from position %s", len(messages), messages[0].PositionText())
}

func sentence(text string) string { return strings.TrimRight(text, ". \n") + "." }

// howToSee returns a sentence on finding one table's messages on the server, with a space before it. A notice has no row to find.
func howToSee(messages []format.Message) string {
	name := sqlserver.QuoteName(messages[0].Table.Info.Schema) + "." + sqlserver.QuoteName(messages[0].Table.Info.Name)
	changes := slices.DeleteFunc(slices.Clone(messages), func(each format.Message) bool { return each.Op == change.Read || each.Op.IsNotice() })
	if len(changes) == 0 {
		if !slices.ContainsFunc(messages, func(each format.Message) bool { return each.Op == change.Read }) {
			return ""
		}
		return " It is part of a snapshot, so look in the table itself: SELECT * FROM " + name + ";"
	}

	from, to := changes[0].Position.LSN, changes[0].Position.LSN
	for _, each := range changes {
		from, to = lsn.Min(from, each.Position.LSN), lsn.Max(to, each.Position.LSN)
	}
	forShell := "'" + strings.ReplaceAll(name, "'", `'\''`) + "'"
	return fmt.Sprintf(" To see it, run: connect mssql-cdc changes --table %s --from %s --to %s <pipeline file>", forShell, from, to)
}
