// Command baseline is Benthos with a CDC input written the usual way, for the
// benchmark to compare with: one connection, Scan, a map for each row,
// json.Marshal, a goroutine that reads ahead, and batches of 1,000. It drains
// the inserts of one table and emits the same messages as mssql_cdc.
package main

import (
	"context"
	"database/sql"
	"encoding/json"
	"fmt"
	"strings"
	"time"

	mssql "github.com/microsoft/go-mssqldb"
	_ "github.com/redpanda-data/benthos/v4/public/components/io"
	_ "github.com/redpanda-data/benthos/v4/public/components/pure"
	"github.com/redpanda-data/benthos/v4/public/service"
)

const batchRows = 1000

func main() {
	spec := service.NewConfigSpec().Fields(
		service.NewStringField("connection_string"),
		service.NewStringField("table"),
		// The benchmark passes these two in. They are fixed for a table, so working them out costs nothing per row.
		service.NewStringField("table_info"),
		service.NewStringField("schema"),
	)
	service.MustRegisterBatchInput("baseline", spec, func(conf *service.ParsedConfig, _ *service.Resources) (service.BatchInput, error) {
		in := &input{batches: make(chan service.MessageBatch, 4)}
		var schema string
		for name, field := range map[string]*string{"connection_string": &in.dsn, "table": &in.table, "table_info": &in.info, "schema": &schema} {
			var err error
			if *field, err = conf.FieldString(name); err != nil {
				return nil, err
			}
		}
		return service.AutoRetryNacksBatched(in), json.Unmarshal([]byte(schema), &in.schema)
	})
	service.RunCLI(context.Background())
}

type input struct {
	dsn, table, info string
	schema           any
	batches          chan service.MessageBatch
}

func (in *input) Connect(context.Context) error {
	go func() {
		defer close(in.batches)
		if err := in.read(); err != nil {
			panic(err)
		}
	}()
	return nil
}

func (in *input) read() error {
	db, err := sql.Open("sqlserver", in.dsn)
	if err != nil {
		return err
	}
	defer db.Close()
	instance := "dbo_" + in.table
	var from, to []byte
	if err := db.QueryRow("SELECT sys.fn_cdc_get_min_lsn(@p1), sys.fn_cdc_get_max_lsn()", instance).Scan(&from, &to); err != nil {
		return err
	}
	rows, err := db.Query(`SELECT m.tran_end_time, c.* FROM cdc.`+instance+`_CT AS c
		LEFT JOIN cdc.lsn_time_mapping AS m ON m.start_lsn = c.[__$start_lsn]
		WHERE c.[__$start_lsn] >= @p1 AND c.[__$start_lsn] <= @p2
		ORDER BY c.[__$start_lsn], c.[__$command_id], c.[__$seqval], c.[__$operation]`, from, to)
	if err != nil {
		return err
	}
	defer rows.Close()
	types, err := rows.ColumnTypes()
	if err != nil {
		return err
	}

	var (
		committed          time.Time
		lsn, end, seq, msk []byte
		operation, command int64
	)
	columns := types[6 : len(types)-1]
	values := make([]any, len(columns))
	targets := []any{&committed, &lsn, &end, &seq, &operation, &msk}
	for i := range values {
		targets = append(targets, &values[i])
	}
	targets = append(targets, &command)

	batch := make(service.MessageBatch, 0, batchRows)
	for rows.Next() {
		if err := rows.Scan(targets...); err != nil {
			return err
		}
		row := make(map[string]any, len(columns))
		for i, column := range columns {
			if row[column.Name()], err = jsonValue(column.DatabaseTypeName(), values[i]); err != nil {
				return err
			}
		}
		lsnText, timeText := fmt.Sprintf("0x%X", lsn), committed.Format("2006-01-02T15:04:05.000Z")
		body, err := json.Marshal(map[string]any{
			"op":          "insert",
			"database":    "shop",
			"table":       "dbo." + in.table,
			"lsn":         lsnText,
			"position":    fmt.Sprintf("0000%X%08X%X%02X", lsn, command+1, seq, operation),
			"commit_time": timeText,
			"key":         map[string]any{"id": row["id"]},
			"after":       row,
		})
		if err != nil {
			return err
		}
		message := service.NewMessage(body)
		message.MetaSetMut("database", "shop")
		message.MetaSetMut("database_schema", "dbo")
		message.MetaSetMut("table", in.table)
		message.MetaSetMut("operation", "insert")
		message.MetaSetMut("lsn", lsnText)
		message.MetaSetMut("schema", in.schema)
		message.MetaSetMut("capture_instance", instance)
		message.MetaSetMut("commit_time", timeText)
		message.MetaSetMut("table_info", in.info)
		if batch = append(batch, message); len(batch) == batchRows {
			in.batches <- batch
			batch = make(service.MessageBatch, 0, batchRows)
		}
	}
	if len(batch) > 0 {
		in.batches <- batch
	}
	return rows.Err()
}

func jsonValue(sqlType string, value any) (any, error) {
	if value == nil {
		return nil, nil
	}
	switch sqlType {
	case "DECIMAL", "MONEY":
		return string(value.([]byte)), nil
	case "DATE":
		return value.(time.Time).Format(time.DateOnly), nil
	case "DATETIME2":
		return value.(time.Time).Format("2006-01-02T15:04:05.0000000"), nil
	case "UNIQUEIDENTIFIER":
		var id mssql.UniqueIdentifier
		err := id.Scan(value)
		return strings.ToLower(id.String()), err
	}
	return value, nil
}

func (in *input) ReadBatch(ctx context.Context) (service.MessageBatch, service.AckFunc, error) {
	select {
	case batch, open := <-in.batches:
		if !open {
			return nil, nil, service.ErrEndOfInput
		}
		return batch, func(context.Context, error) error { return nil }, nil
	case <-ctx.Done():
		return nil, nil, ctx.Err()
	}
}

func (in *input) Close(context.Context) error { return nil }
