package resume

import (
	"fmt"
	"slices"
	"strings"

	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/lsn"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/sqlserver"
)

// Note is something about a table that a person should know. A run logs it, and `check` lists it.
type Note struct {
	Warning         bool
	Subject, Detail string
}

// PathInWords returns how the table is read, as in "change table".
func (t *Table) PathInWords() string { return strings.ReplaceAll(string(t.Source.Path), "_", " ") }

// AllNotes returns what has changed about a readable table, and what its messages will lack. head is the newest commit.
func (t *Table) AllNotes(head lsn.LSN) []Note {
	notes, source, name := slices.Clone(t.Notes), t.Source, t.Name()
	note := func(subject, format string, args ...any) {
		notes = append(notes, Note{Subject: subject, Detail: fmt.Sprintf(format, args...)})
	}
	warn := func(format string, args ...any) {
		notes = append(notes, Note{Warning: true, Subject: name, Detail: fmt.Sprintf(format, args...)})
	}
	if len(source.Computed) > 0 {
		note(name, "CDC does not record computed columns, so messages lack %s.", strings.Join(source.Computed, ", "))
	}
	if len(source.Key) > 0 && len(source.KeyColumns) == 0 {
		warn("CDC does not record every column of the key (%s), so messages have no key.", strings.Join(source.Key, ", "))
	}
	switch {
	case len(source.Uncaptured) == 0, t.newest().Name != source.Name:
	case t.Managed:
		note(name, "the capture instance %s lacks the columns %s, so manage_instances is to replace it.", source.Name, strings.Join(source.Uncaptured, ", "))
	default:
		warn("the capture instance %s lacks the columns %s. To capture them, name the table in capture_instances and run: %s",
			source.Name, strings.Join(source.Uncaptured, ", "), source.SecondInstance())
	}
	for _, warning := range source.KeyWarnings() {
		warn("%s", warning)
	}
	if source.Traits.Partitioned {
		warn("it is partitioned, and rows that are switched in or out are not captured. This login cannot see whether the instance forbids switches. "+
			"If it does not, create one that does: %s", source.SecondInstanceWithoutSwitches())
	}
	if source.Traits.RowSecurity {
		warn("it has row-level security, so a snapshot sees only the rows that %s may. Exempt that user in the policy's predicate.", sqlserver.QuoteName(source.Database.User))
	}
	if len(source.Traits.Masked) > 0 {
		warn("the columns %s are masked, and arrive so. To lift every mask in the database for this login, run: %s",
			strings.Join(source.Traits.Masked, ", "), source.Database.GrantUnmask())
	}
	if head.Less(source.Start) {
		note(source.Name, "%s", WaitingForCapture)
	}
	return notes
}

// WaitingForCapture is said of an instance that capture has not reached, or that has no start yet.
const WaitingForCapture = "waiting for the capture job to reach the new capture instance. On a quiet database that takes up to 5 minutes; " +
	"if it takes longer, check that SQL Server Agent is running."
