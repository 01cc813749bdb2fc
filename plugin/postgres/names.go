package postgres

import (
	"crypto/sha256"
	"encoding/hex"
	"slices"
	"strings"
	"unicode"

	"github.com/jackc/pgx/v5"
)

// maxNameBytes is where Postgres silently cuts a name off.
const maxNameBytes = 63

// The columns that the output adds. All tables have the first.
const (
	positionColumn   = "_cdc_position"
	opColumn         = "_cdc_op"
	commitTimeColumn = "_cdc_commit_time"
	beforeColumn     = "_cdc_before"
	passColumn       = "_cdc_pass"
	deletedAtColumn  = "_cdc_deleted_at"
	validFromColumn  = "_cdc_valid_from"
	validToColumn    = "_cdc_valid_to"
	databaseColumn   = "_cdc_database"
)

// The tables that the output keeps beside the replicas. They are in each schema, so that
// they need no further rights, and so that a dump of one schema is consistent in itself.
const (
	readersTable  = "_cdc_readers"
	receiptsTable = "_cdc_receipts"
	rejectedTable = "_cdc_rejected"
)

var (
	reservedColumns = []string{
		positionColumn, opColumn, commitTimeColumn, beforeColumn, passColumn, deletedAtColumn, validFromColumn, validToColumn, databaseColumn,
		"tableoid", "xmin", "cmin", "xmax", "cmax", "ctid",
	}
	reservedTables = []string{readersTable, receiptsTable, rejectedTable}
)

// tableName is a table in Postgres.
type tableName struct{ schema, table string }

func (n tableName) String() string { return pgx.Identifier{n.schema, n.table}.Sanitize() }

// beside returns another name in the same schema.
func (n tableName) beside(name string) tableName { return tableName{n.schema, name} }

// fitName returns a name that Postgres can hold. Tables are found again by it, so its rule must never change.
func fitName(name string) string {
	if len(name) <= maxNameBytes && !strings.ContainsRune(name, 0) {
		return name
	}
	return withDigest(strings.ReplaceAll(name, "\x00", "_"), name)
}

// withDigest ends a name with eight digits that tell `original` from its likes.
func withDigest(name, original string) string {
	digest := sha256.Sum256([]byte(original))
	suffix := "_" + hex.EncodeToString(digest[:4])
	return strings.ToValidUTF8(name[:min(len(name), maxNameBytes-len(suffix))], "") + suffix
}

func fitSchemaName(name string) string {
	// Postgres keeps that prefix for itself.
	if strings.HasPrefix(name, "pg_") {
		name = "_" + name
	}
	return fitName(name)
}

func fitTableName(name string) string {
	if slices.Contains(reservedTables, name) {
		name += "_"
	}
	return fitName(name)
}

// fitColumnNames returns the name in Postgres of each column. Where two would have one, the first gets it.
func fitColumnNames(names []string, style func(string) string) map[string]string {
	fitted, taken := map[string]string{}, map[string]bool{}
	for _, name := range names {
		if _, done := fitted[name]; done {
			continue
		}
		column := style(name)
		if column == "" || slices.Contains(reservedColumns, column) {
			column += "_"
		}
		column = fitName(column)
		if taken[column] {
			column = withDigest(style(name), name)
		}
		fitted[name], taken[column] = column, true
	}
	return fitted
}

// snakeCase gives order_id for OrderID, xml_data for XMLData, tag_ids for TagIDs and address2 for Address2.
// The libraries for this change their rules between releases, and most know only ASCII.
func snakeCase(name string) string {
	letters := []rune(name)
	var snake strings.Builder
	separated := false
	for i, letter := range letters {
		if !unicode.In(letter, unicode.Letter, unicode.Number, unicode.Mark) && letter != '_' {
			separated = true
			continue
		}
		if (separated || startsWord(letters, i)) && snake.Len() > 0 && letter != '_' && !strings.HasSuffix(snake.String(), "_") {
			snake.WriteByte('_')
		}
		snake.WriteRune(unicode.ToLower(letter))
		separated = false
	}
	if snake.Len() == 0 {
		return name
	}
	return snake.String()
}

func startsWord(letters []rune, i int) bool {
	if i == 0 || !unicode.IsUpper(letters[i]) {
		return false
	}
	if !unicode.IsUpper(letters[i-1]) {
		return true
	}
	// The last capital of a run starts a word if one follows, but not for a plural's s.
	lower := 0
	for i+1+lower < len(letters) && unicode.IsLower(letters[i+1+lower]) {
		lower++
	}
	return lower > 1 || lower == 1 && letters[i+1] != 's'
}

func quote(name string) string { return pgx.Identifier{name}.Sanitize() }

func quoteAll(names []string) string {
	all := make([]string, len(names))
	for i, name := range names {
		all[i] = quote(name)
	}
	return strings.Join(all, ", ")
}

// literal is for statements that take no parameters, and for those that a person is to run.
func literal(text string) string {
	text = "'" + strings.ReplaceAll(text, `'`, `''`) + "'"
	if strings.Contains(text, `\`) {
		return "E" + strings.ReplaceAll(text, `\`, `\\`)
	}
	return text
}

// sameSet reports whether two lists have the same names, in any order.
func sameSet(a, b []string) bool { return len(a) == len(b) && isSubset(a, b) }

func isSubset(part, whole []string) bool {
	return !slices.ContainsFunc(part, func(name string) bool { return !slices.Contains(whole, name) })
}
