package postgres

import (
	"errors"
	"fmt"
	"strings"

	"github.com/jackc/pgx/v5"
)

// maxNameBytes is where Postgres silently cuts a name off.
const maxNameBytes = 63

// The columns that the output adds. All tables have the first; history tables have all.
const (
	positionColumn   = "_cdc_position"
	opColumn         = "_cdc_op"
	commitTimeColumn = "_cdc_commit_time"
	beforeColumn     = "_cdc_before"
)

var reservedColumns = []string{positionColumn, opColumn, commitTimeColumn, beforeColumn, "tableoid", "xmin", "cmin", "xmax", "cmax", "ctid"}

// tableName is a table in Postgres.
type tableName struct{ schema, table string }

func (n tableName) String() string { return pgx.Identifier{n.schema, n.table}.Sanitize() }

func checkName(name string) error {
	switch {
	case name == "":
		return errors.New("a name is empty")
	case strings.ContainsRune(name, 0):
		return fmt.Errorf("the name %q has a NUL character", name)
	case len(name) > maxNameBytes:
		return fmt.Errorf("the name %q is longer than Postgres's %d bytes", name, maxNameBytes)
	}
	return nil
}

func quote(name string) string { return pgx.Identifier{name}.Sanitize() }

func quoteAll(names []string) string {
	all := make([]string, len(names))
	for i, name := range names {
		all[i] = quote(name)
	}
	return strings.Join(all, ", ")
}

var literalEscapes = strings.NewReplacer(`'`, `''`, `\`, `\\`)

// literal is for statements that take no parameters.
func literal(text string) string { return "E'" + literalEscapes.Replace(text) + "'" }

var wordSeparators = strings.NewReplacer("_", "", " ", "", "-", "")

// nameIndex finds names, also after a mapping has restyled them: order_id finds OrderID.
type nameIndex struct{ exact, restyled map[string]int }

func plain(name string) string { return strings.ToLower(wordSeparators.Replace(name)) }

func indexNames(names []string) nameIndex {
	index := nameIndex{map[string]int{}, map[string]int{}}
	for i, name := range names {
		index.exact[name] = i
		if _, ambiguous := index.restyled[plain(name)]; ambiguous {
			i = -1
		}
		index.restyled[plain(name)] = i
	}
	return index
}

// find returns -1 if there is no match, or more than one.
func (n nameIndex) find(name string) int {
	if i, found := n.exact[name]; found {
		return i
	}
	if i, found := n.restyled[plain(name)]; found {
		return i
	}
	return -1
}

// findAll returns nil unless each name finds a place of its own.
func (n nameIndex) findAll(names []string) (places []int) {
	taken := map[int]bool{-1: true}
	for _, name := range names {
		i := n.find(name)
		if taken[i] {
			return nil
		}
		places, taken[i] = append(places, i), true
	}
	return places
}
