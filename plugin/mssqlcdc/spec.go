// Package mssqlcdc adds the mssql_cdc input to a Benthos build:
//
//	import _ "github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc"
package mssqlcdc

import "github.com/redpanda-data/benthos/v4/public/service"

const (
	fieldConnectionString = "connection_string"
	fieldDatabases        = "databases"
	fieldCaptureInstances = "capture_instances"
	fieldExclude          = "exclude"
	fieldMode             = "mode"
	fieldCheckpointCache  = "checkpoint_cache"
	fieldCheckpointKey    = "checkpoint_key"
	fieldStartFrom        = "start_from"
	fieldStopAt           = "stop_at"
	fieldOnGap            = "on_gap"
	fieldFormat           = "format"
	fieldPollInterval     = "poll_interval"
	fieldBatch            = "batch"
	fieldBatchRows        = "rows"
	fieldBatchBytes       = "bytes"
	fieldBatchWait        = "wait"
	fieldMaxInFlight      = "max_in_flight"
	fieldConnections      = "connections"
	fieldReadFrom         = "read_from"
	fieldServerTimeZone   = "server_time_zone"
	fieldExcludeColumns   = "exclude_columns"
	fieldKeyColumns       = "key_columns"
	fieldRowFilters       = "row_filters"
	fieldManageInstances  = "manage_instances"
	fieldDebezium         = "debezium"
	fieldTopicPrefix      = "topic_prefix"
	fieldDecimalHandling  = "decimal_handling"
	fieldNotices          = "notices"
	fieldNetInterval      = "net_interval"
	fieldSnapshotRate     = "snapshot_rows_per_second"
	fieldRetention        = "retention"
	fieldMaxValueBytes    = "max_value_bytes"
)

var (
	modes            = []string{"all", "all_with_old", "net", "net_with_mask", "net_with_merge"}
	gapPolicies      = []string{"fail", "snapshot", "skip"}
	notices          = []string{"schema", "heartbeat", "gap", "snapshot_end", "transaction"}
	formats          = []string{"envelope", "row", "debezium"}
	decimalHandlings = []string{"precise", "string"}
	readPaths        = []string{"auto", "change_table", "function"}
)

func init() {
	// Bento lacks MustRegisterBatchInput.
	err := service.RegisterBatchInput("mssql_cdc", spec(), func(conf *service.ParsedConfig, resources *service.Resources) (service.BatchInput, error) {
		settings, err := parseSettings(conf)
		if err != nil {
			return nil, err
		}
		if len(settings.databases) > 0 {
			return newManyInput(settings, resources), nil
		}
		return newInput(settings, resources, resources.Logger(), newMetrics(resources.Metrics()).of(settings.reader.Server.DatabaseName())), nil
	})
	if err != nil {
		panic(err)
	}
}

func spec() *service.ConfigSpec {
	return service.NewConfigSpec().
		Categories("Services").
		Summary("Streams SQL Server Change Data Capture.").
		Description(`Every committed change of the chosen tables is delivered at least once and in commit order, or the input stops and says why.

Messages carry the metadata database, database_schema, table, operation, lsn, schema, capture_instance, commit_time and table_info.`).
		Fields(
			service.NewStringField(fieldConnectionString).Secret().
				Description("The server, in the driver's URL, ADO or ODBC form. Without an `encrypt` setting the connection is encrypted and the certificate verified.").
				Example("sqlserver://reader:${PASSWORD}@db:1433?database=shop"),
			service.NewStringListField(fieldDatabases).Default([]string{}).Advanced().
				Description("The databases to read, in place of the one in `connection_string`. `*` stands for any text, and new matches are found while running. "+
					"Each has its own checkpoint, window and order.").
				Example([]string{"tenant_*"}),
			service.NewStringListField(fieldCaptureInstances).
				Description("What to read: capture instance names or `schema.table`. `*` stands for any text.").
				Example([]string{"dbo_Prodotti", "sales.*"}),
			service.NewStringListField(fieldExclude).Default([]string{}).Advanced().
				Description("Entries in the same forms, to take out."),
			service.NewStringEnumField(fieldMode, modes...).Default("all").
				Description("`all` sends every change. `all_with_old` adds the old row to updates. "+
					"`net` sends one change per key and window; `net_with_mask` adds the changed columns, and `net_with_merge` sends inserts and updates as `upsert`."),
			service.NewStringField(fieldCheckpointCache).
				Description("The label of the cache resource that keeps the checkpoint."),
			service.NewStringField(fieldCheckpointKey).Default("mssql_cdc").Advanced().
				Description("The checkpoint's key in that cache. Each pipeline needs its own."),
			service.NewStringField(fieldStartFrom).Default("earliest").
				Description("Where a new checkpoint starts: `earliest`, `latest`, `snapshot` (all rows, then their changes), an LSN or an RFC 3339 time, both inclusive.").
				Examples("latest", "0x0000002A000001F80004", "2027-01-02T14:00:00+01:00"),
			service.NewStringField(fieldStopAt).Default("never").
				Description("Where the input ends: `never`, `latest` (what was captured at start, or at the end of a snapshot), an LSN or an RFC 3339 time, both inclusive."),
			service.NewStringEnumField(fieldOnGap, gapPolicies...).Default("fail").
				Description("What to do when changes may be lost: `fail`; or send a `gap` notice and `snapshot` the table again, or `skip` to the oldest change kept."),
			service.NewStringEnumField(fieldFormat, formats...).Default("envelope").Advanced().
				Description("The shape of messages: our `envelope`, the flat `row` alone, or the envelope of `debezium`."),
			service.NewObjectField(fieldDebezium,
				service.NewStringField(fieldTopicPrefix).Default("sqlserver").Description("The value of `source.name`, and the start of Kafka topics."),
				service.NewStringEnumField(fieldDecimalHandling, decimalHandlings...).Default("precise").
					Description("`precise` writes decimals as the base64 of their unscaled value, and `string` as text."),
			).Advanced().Description("Settings of `format: debezium`."),
			service.NewStringListField(fieldExcludeColumns).Default([]string{}).Advanced().
				Description("`schema.table.column` patterns for columns that are never selected from the server.").
				Example([]string{"dbo.Customers.Email", "*.*.password*"}),
			service.NewAnyMapField(fieldKeyColumns).Default(map[string]any{}).Advanced().
				Description("The key's columns for tables that are named as in `capture_instances`. An empty list means no key. Without an entry, the key is "+
					"the capture instance's index, else the primary key, else a unique, unfiltered index on NOT NULL columns.").
				Example(map[string]any{"dbo.Log": []string{"Id"}}),
			service.NewStringMapField(fieldRowFilters).Default(map[string]any{}).Advanced().
				Description("A T-SQL condition on captured columns, for tables that are named as in `capture_instances`. Other rows never leave the server, "+
					"and an update across the condition is a delete or an insert.").
				Example(map[string]any{"dbo.Orders": "TenantID = 7"}),
			service.NewBoolField(fieldManageInstances).Default(false).Advanced().
				Description("Create a table's second capture instance when columns are added, and drop the older once the stored checkpoint has passed it. "+
					"Needs db_owner. Other readers of the older instance lose it."),
			service.NewStringListField(fieldNotices).Default([]string{}).Advanced().
				Description("Extra messages: `schema` when a table's columns change, a `heartbeat` for each table every 10 seconds, "+
					"and with `transaction` a `begin` and a `commit` around each transaction's changes. "+
					"`gap` and `snapshot_end` are always sent in the envelope format, and in the others if listed here."),
			service.NewDurationField(fieldNetInterval).Default("10s").Advanced().
				Description("In the net modes, the least time between two windows."),
			service.NewDurationField(fieldPollInterval).Optional().Advanced().
				Description("The time from one poll to the next, once caught up. The default is `100ms`, and `1s` while nothing has been "+
					"committed for 45 seconds. A value that you set holds at all times."),
			service.NewObjectField(fieldBatch,
				service.NewIntField(fieldBatchRows).Optional().Description("The most messages in a batch. The default is 5000; 100000 into `cdc_s3`, and 50000 into `cdc_iceberg`."),
				service.NewStringField(fieldBatchBytes).Optional().Description("The most bytes in a batch of more than one message. The default is `8MiB`; `32MiB` into `cdc_s3`, and `16MiB` into `cdc_iceberg`."),
				service.NewDurationField(fieldBatchWait).Optional().Description("How long a batch that is not full waits for more changes. The default is `0s`; `30s` into `cdc_s3`, and `1m` into `cdc_iceberg`."),
			).Advanced().Description("A batch ends between transactions, unless one transaction is larger than it."),
			service.NewIntField(fieldMaxInFlight).Default(1).Advanced().
				Description("How many batches may be unacknowledged. Above 1, order is given up and consumers sort by `position`."),
			service.NewIntField(fieldConnections).Default(4).Advanced().
				Description("How many reads run at once. Polling and checks use up to two more connections, and a snapshot another two."),
			service.NewIntField(fieldSnapshotRate).Default(0).Advanced().
				Description("The most rows a second that snapshots read, all tables together. 0 is no limit."),
			service.NewDurationField(fieldRetention).Default("").Advanced().
				Description("How long the server keeps changes, for the expiry warning. By default the server is asked, and 72h is assumed if it does not tell."),
			service.NewStringEnumField(fieldReadFrom, readPaths...).Default("auto").Advanced().
				Description("`change_table` has the exact order but needs a grant; `function` needs none. `auto` takes the change table where it may."),
			service.NewStringField(fieldServerTimeZone).Default("").
				Description("The IANA name of the server's time zone. Needed before SQL Server 2022, which cannot name it.").
				Example("Europe/Rome"),
			service.NewStringField(fieldMaxValueBytes).Default("256MiB").Advanced().
				Description("A larger value stops the input."),
		)
}
