package verify

import (
	"encoding/json"
	"slices"
)

// Outcome is how a table's copy stands.
type Outcome string

// The outcomes.
const (
	Equal    Outcome = "equal"
	Repaired Outcome = "repaired"
	Differs  Outcome = "different"
	Unknown  Outcome = "unknown"
	// Skipped is for an output that keeps no current rows of the table.
	Skipped Outcome = "skipped"
)

// Result is what was found of one table in one output.
type Result struct {
	Table   string  `json:"table"`
	Output  string  `json:"output"`
	Outcome Outcome `json:"outcome"`
	// Rows counts those of the source that were compared.
	Rows int64 `json:"rows_compared"`
	Counts
	// AsOf is the LSN up to which changes were taken into account.
	AsOf string `json:"as_of_lsn,omitempty"`
	// Remaining is set after a repair, to what the check behind it has found.
	Remaining *Counts `json:"after_repair,omitempty"`
	// Notes say why the outcome is Unknown or Skipped, why rows are undecided, and what a repair could not do.
	Notes []string `json:"notes,omitempty"`

	found *findings
}

// Counts are of keys or, in a table without one, of distinct rows.
type Counts struct {
	Missing   int64 `json:"missing"`
	Extra     int64 `json:"extra"`
	Different int64 `json:"different"`
	Undecided int64 `json:"undecided"`
}

// Wrong leaves out the undecided rows.
func (c Counts) Wrong() int64 { return c.Missing + c.Extra + c.Different }

// Kind is how a row differs.
type Kind string

// The kinds. An Undecided row differs, but a change that is on its way may explain that.
const (
	Missing   Kind = "missing"
	Extra     Kind = "extra"
	Different Kind = "different"
	Undecided Kind = "undecided"
)

// Difference is one row in which the copy is not like the source.
type Difference struct {
	Kind Kind `json:"kind"`
	// Key is as the envelope shows it. A table without a key has the row here, and only if values were asked for.
	Key json.RawMessage `json:"key,omitempty"`
	// Row and Copies are set for a table without a key. Row is a hash that tells rows apart within one report.
	Row     string   `json:"row,omitempty"`
	Copies  *Copies  `json:"copies,omitempty"`
	Columns []string `json:"columns,omitempty"`
	Values  []Values `json:"values,omitempty"`
}

// Copies counts equal rows.
type Copies struct {
	Source int64 `json:"source"`
	Copy   int64 `json:"copy"`
}

// Values are those of one column, as the destination writes them. nil is NULL.
type Values struct {
	Column string  `json:"column"`
	Source *string `json:"source"`
	Copy   *string `json:"copy"`
}

// sortedDifferences is how many are put in order at a time.
const sortedDifferences = 1000

// Differences visits them all, as they were before any repair. It works only until Options.Report returns.
func (r Result) Differences(visit func(Difference) error) error {
	if r.found == nil {
		return nil
	}
	var held []Difference
	flush := func() error {
		slices.SortFunc(held, byKey)
		for _, difference := range held {
			if err := visit(difference); err != nil {
				return err
			}
		}
		held = held[:0]
		return nil
	}
	err := r.found.each(func(_ rowID, found finding) error {
		if held = append(held, found.Difference); len(held) == sortedDifferences {
			return flush()
		}
		return nil
	})
	if err != nil {
		return err
	}
	return flush()
}
