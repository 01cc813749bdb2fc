package main

import (
	"database/sql"
	"fmt"
	"strings"
	"time"

	_ "github.com/microsoft/go-mssqldb" // for setting tables up

	"github.com/benthosmssqlcdc/benthos-mssql-cdc/tests/standin"
)

// shape is a table and a way to fill it.
type shape struct {
	columns string
	row     func(i int) []any
}

var epoch = time.Date(2027, 1, 2, 9, 0, 0, 0, time.UTC)

var narrow = shape{
	columns: "id int PRIMARY KEY, account bigint, name nvarchar(50), code varchar(20), amount decimal(18,2), " +
		"updated datetime2, active bit, ref uniqueidentifier",
	row: func(i int) []any {
		return []any{
			i, int64(i) * 1_000_003, fmt.Sprint("Customer number ", i), fmt.Sprintf("SKU-%08d", i), fmt.Sprintf("%d.%02d", i%100_000, i%100),
			epoch.Add(time.Duration(i) * 1_234_500), i%2 == 0, fmt.Sprintf("%08x-4455-6677-8899-aabbccddeeff", i),
		}
	},
}

var prose = strings.Repeat("The quick brown fox jumps over the lazy dog. ", 20)

var wide = shape{
	columns: narrow.columns + ", street nvarchar(100), city nvarchar(50), country char(2), email varchar(100), quantity int, " +
		"priority smallint, weight float, tax decimal(9,4), total money, born date, created datetime2, notes nvarchar(max)",
	row: func(i int) []any {
		return append(narrow.row(i),
			fmt.Sprint(i%500, " Long Acacia Avenue"), "Milano", "IT", fmt.Sprintf("customer%d@example.com", i), i%1000,
			i%5, float64(i%10_000)/8, "0.2200", fmt.Sprintf("%d.50", i%10_000), epoch.AddDate(-30, 0, i%3650).Truncate(24*time.Hour), epoch, prose[i%45:][:800])
	},
}

// shop is a stand-in with one captured table, dbo.t.
type shop struct {
	*standin.Server
	admin *sql.DB
}

func newShop(table shape, rows, perTransaction int) (*shop, error) {
	server, err := standin.Start(standin.Options{})
	if err != nil {
		return nil, err
	}
	s := &shop{Server: server}
	if s.admin, err = sql.Open("sqlserver", server.URL()); err != nil {
		return nil, err
	}
	if _, err := s.admin.Exec("EXEC sys.sp_cdc_enable_db; CREATE TABLE dbo.t (" + table.columns + ");" +
		"EXEC sys.sp_cdc_enable_table @source_schema = N'dbo', @source_name = N't', @role_name = NULL;"); err != nil {
		return nil, err
	}
	return s, server.BulkInsert("shop", "dbo.t", rows, perTransaction, table.row)
}

func (s *shop) close() {
	_ = s.admin.Close()
	_ = s.Close()
}

// url has both readers encrypt everything, as mssql_cdc does by default.
func (s *shop) url() string { return s.URL() + "&encrypt=true" }
