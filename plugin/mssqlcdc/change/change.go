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
	// Upsert is an insert or an update, in the mode net_with_merge.
	Upsert Op = "upsert"
	// UpdateBefore and UpdateAfter are the two messages of an update in the row format with old rows.
	UpdateBefore Op = "update_before"
	UpdateAfter  Op = "update_after"
	// Read is a row of a snapshot.
	Read Op = "read"

	// Gap is the notice that reading has gone on past changes that may be lost.
	Gap Op = "gap"
	// SnapshotEnd is the notice that follows a table's last Read.
	SnapshotEnd Op = "snapshot_end"
	// Schema is the notice that gives a table's columns, at start and when they change.
	Schema Op = "schema"
	// Heartbeat is the notice that says how far a table has been sent.
	Heartbeat Op = "heartbeat"
	// Begin and Commit are the notices around the changes of a transaction.
	// Their metadata names the table of its first and of its last change.
	Begin  Op = "begin"
	Commit Op = "commit"
)

// IsNotice reports whether the message is about a table or a transaction as a whole, and holds no row.
func (op Op) IsNotice() bool {
	return op == Gap || op == SnapshotEnd || op == Schema || op == Heartbeat || op.IsTransaction()
}

// IsTransaction reports whether the message is the notice at a transaction's begin or end.
func (op Op) IsTransaction() bool { return op == Begin || op == Commit }

// The metadata keys of a message.
const (
	MetaDatabase        = "database"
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
	// Defaults has the T-SQL of the columns' defaults, such as ((5)), as far as the login sees them. It is set in the Debezium format.
	Defaults map[string]string `json:"defaults,omitempty"`
	Stream   Stream            `json:"stream"`
}

// Stream tells outputs what they can rely on.
type Stream struct {
	Format Format `json:"format"`
	// TopicPrefix is set in the Debezium format.
	TopicPrefix string `json:"topic_prefix,omitempty"`
	// DecimalStrings tells that the Debezium format has decimals as "1.10", and not in base64.
	DecimalStrings bool `json:"decimal_strings,omitempty"`
	// Transactions tells that the input sends Begin and Commit notices.
	Transactions bool `json:"transactions,omitempty"`
	// Unordered tells that the input lets batches overtake each other.
	Unordered bool `json:"unordered,omitempty"`
	// ManyDatabases tells that the input has `databases` set, so that other databases may have a table of this name.
	ManyDatabases bool `json:"many_databases,omitempty"`
	// FromSnapshot tells that when these messages began to flow, a snapshot of the
	// table was ahead from its first row. A copy that starts with them becomes complete.
	FromSnapshot bool `json:"from_snapshot,omitempty"`
	// Replay counts the resets that have moved the table back, after which old positions come again on purpose.
	Replay int `json:"replay,omitempty"`
	// Pass is set on the rows of a snapshot, and on its end: it is the "began" of that SnapshotEnd.
	Pass string `json:"pass,omitempty"`
}

// Format is the shape of messages.
type Format string

// The formats.
const (
	Envelope Format = "envelope"
	FlatRow  Format = "row"
	Debezium Format = "debezium"
)

// String returns the table's name as the "table" field gives it.
func (t Table) String() string { return t.Schema + "." + t.Name }

// Column describes one column of a Table.
type Column struct {
	Name string `json:"name"`
	Type
	Nullable bool `json:"nullable"`
}
