// Package change describes the messages of the mssql_cdc input, for the
// processors and outputs that read them.
package change

// Op says what a message reports.
type Op string

// The values of a message's "op" field and "operation" metadata.
const (
	Insert Op = "insert"
	Update Op = "update"
	Delete Op = "delete"
	// Gap is the notice that changes were skipped under on_gap: skip.
	Gap Op = "gap"
)

// The metadata keys of a message.
const (
	MetaDatabaseSchema  = "database_schema"
	MetaTable           = "table"
	MetaOperation       = "operation"
	MetaLSN             = "lsn"
	MetaSchema          = "schema"
	MetaCaptureInstance = "capture_instance"
	MetaCommitTime      = "commit_time"
	MetaTableInfo       = "table_info"
)

// Table describes a source table as its messages carry it. Its JSON form is the
// table_info metadata.
type Table struct {
	Database string   `json:"database"`
	Schema   string   `json:"schema"`
	Name     string   `json:"name"`
	Columns  []Column `json:"columns"`
	// Key names the key columns in index order. It is empty for a table without a key.
	Key []string `json:"key,omitempty"`
}

// String returns the table's name as the "table" field gives it.
func (t Table) String() string { return t.Schema + "." + t.Name }

// Column describes one column of a Table.
type Column struct {
	Name string `json:"name"`
	Type
	Nullable bool `json:"nullable"`
}

// Max is the Length of varchar(max), nvarchar(max) and varbinary(max).
const Max = -1

// Type is a SQL Server type. Alias types appear as their base type, numeric as
// decimal and rowversion as binary(8).
type Type struct {
	// Base is the lower-case name, without arguments.
	Base      string `json:"type"`
	Length    int    `json:"length,omitempty"`
	Precision int    `json:"precision,omitempty"`
	Scale     int    `json:"scale,omitempty"`
}
