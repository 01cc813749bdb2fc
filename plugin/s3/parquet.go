package s3

import (
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"

	"github.com/parquet-go/parquet-go"
	"github.com/parquet-go/parquet-go/compress"
	"github.com/redpanda-data/benthos/v4/public/service"

	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/internal/columnar"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/change"
)

var parquetCodecs = map[string]compress.Codec{
	"auto": &parquet.Snappy, "snappy": &parquet.Snappy, "none": &parquet.Uncompressed, "gzip": &parquet.Gzip, "zstd": &parquet.Zstd,
}

// The columns that describe the change, behind the table's.
const (
	ownOp = iota
	ownPosition
	ownLSN
	ownCommitTime
	ownBefore
	ownAbsent
	ownBegan
	ownNotice
	// Only a table without a key has these, which hold a tally.
	ownPass
	ownAdds
	ownRemoves
	ownAllCopies
	ownCount
)

var (
	ownNames = [ownCount]string{
		"_op", "_position", "_lsn", "_commit_time", "_before", "_absent", "_began", "_notice", "_pass", "_adds", "_removes", "_all_copies",
	}
	// ownTypes lists those that are not text.
	ownTypes     = map[int]columnar.Type{ownCommitTime: columnar.Instant, ownAllCopies: columnar.Boolean}
	trueValue, _ = change.ParseValue("true")
)

func ownNamesOf(table *change.Table) []string {
	if len(table.Key) > 0 {
		return ownNames[:ownPass]
	}
	return ownNames[:]
}

// checkColumnName ignores case, as Spark and DuckDB do.
func checkColumnName(table *change.Table, name string) error {
	own := ownNamesOf(table)
	if name == "" || slices.ContainsFunc(own, func(each string) bool { return strings.EqualFold(each, name) }) {
		return fmt.Errorf("a column cannot be named %q in Parquet, where %s describe the change; rename it in a mapping", name, strings.Join(own, ", "))
	}
	return nil
}

func parquetFormat(compression string, log *service.Logger) format {
	codec := parquetCodecs[compression]
	var said sync.Map
	warnOnce := func(text string) {
		if _, repeated := said.LoadOrStore(text, true); !repeated {
			log.Warn(text)
		}
	}
	return format{name: parquetName, extension: ".parquet", contentType: "application/vnd.apache.parquet", newFile: func(table *change.Table) file {
		return &parquetFile{table: table, codec: codec, warn: warnOnce, byName: map[string]*column{}}
	}}
}

// parquetFile has a row for each message. It gathers the values first,
// since only all of a column's values tell which type can hold them.
type parquetFile struct {
	table *change.Table
	codec compress.Codec
	warn  func(string)

	// rows includes the notices.
	rows, notices int
	own           [ownCount]column
	columns       []*column
	byName        map[string]*column
	// lastColumns has the column for each value of lastRow, of which only the names may be used.
	lastRow     change.Row
	lastColumns []*column
	// hasNewRow is false while the file has only deletes and notices, and hasTableNotice while its only notices are heartbeats.
	hasNewRow, hasTableNotice bool
}

func (f *parquetFile) add(event *change.Event, counts tally, message *service.Message) error {
	own := [ownCount]string{
		ownOp: string(event.Op), ownPosition: event.Position, ownLSN: event.LSN, ownCommitTime: event.CommitTime,
		ownPass: counts.pass, ownAdds: counts.adds, ownRemoves: counts.removes,
	}
	switch {
	case event.Op.IsNotice():
		body, err := message.AsBytes()
		if err != nil {
			return err
		}
		f.notices++
		own[ownBegan], own[ownNotice] = event.Began, string(body)
		f.hasTableNotice = f.hasTableNotice || event.Op != change.Heartbeat
	case event.Op != change.Delete:
		own[ownBefore] = event.Before.JSON()
	}
	if err := f.addCells(event.Row()); err != nil {
		return err
	}
	for i, text := range &own {
		if text != "" {
			f.own[i].put(f.rows, change.StringValue(text))
		}
	}
	if event.AllCopies {
		f.own[ownAllCopies].put(f.rows, trueValue)
	}
	f.hasNewRow = f.hasNewRow || event.After.Exists()
	f.rows++
	return nil
}

func (f *parquetFile) addCells(row change.Row) error {
	if !row.SameColumns(f.lastRow) {
		columns, err := f.columnsNamed(row.Names())
		if err != nil {
			return err
		}
		f.lastRow, f.lastColumns = row, columns
	}
	for i, value := range slices.Backward(row.Values()) {
		// Of two members with one name, the last counts.
		if c := f.lastColumns[i]; c.rows <= f.rows {
			c.put(f.rows, value)
		}
	}
	return nil
}

// columnsNamed adds the columns that are new, unless it fails.
func (f *parquetFile) columnsNamed(names []string) ([]*column, error) {
	for _, name := range names {
		if f.byName[name] != nil {
			continue
		}
		if err := checkColumnName(f.table, name); err != nil {
			return nil, err
		}
	}
	columns := make([]*column, len(names))
	for i, name := range names {
		if f.byName[name] == nil {
			f.byName[name] = &column{name: name}
			f.columns = append(f.columns, f.byName[name])
		}
		columns[i] = f.byName[name]
	}
	return columns, nil
}

// encode writes the file again if a column has a value that its type does not hold, which takes a mapping.
// Trying every value first would convert each twice in every file.
func (f *parquetFile) encode() ([]byte, error) {
	columns := f.tableColumns()
	f.noteAbsent(columns)
	for i, name := range ownNamesOf(f.table) {
		f.own[i].name = name
		if ownType, listed := ownTypes[i]; listed {
			columns = append(columns, f.own[i].typed(ownType))
		} else {
			columns = append(columns, f.own[i].typed())
		}
	}
	for {
		body, err := writeParquet(columns, f.rows, f.codec)
		if !errors.Is(err, errRetyped) {
			f.warnOfText(columns)
			return body, err
		}
	}
}

// tableColumns returns the declared columns that rows have, in the table's order, and then those from mappings.
func (f *parquetFile) tableColumns() (columns []*typedColumn) {
	declared := map[string]bool{}
	for i, d := range f.table.Columns {
		declared[d.Name] = true
		inKey := slices.Contains(f.table.Key, d.Name)
		c := f.byName[d.Name]
		if c == nil && f.keepsUnseen(d, inKey) {
			c = &column{name: d.Name}
		}
		if c == nil {
			continue
		}
		typed := c.typed(typeOf(d.Type, inKey))
		typed.declared = &f.table.Columns[i]
		columns = append(columns, typed)
	}
	for _, c := range f.columns {
		// Nulls alone give no type, and a guess would clash with other files.
		if !declared[c.name] && c.first.IsSet() {
			columns = append(columns, c.typed(columnar.Boolean, columnar.Bigint, columnar.Double))
		}
	}
	return columns
}

func (f *parquetFile) warnOfText(columns []*typedColumn) {
	for _, c := range columns {
		if c.declared != nil && len(c.types) == 0 {
			f.warn(fmt.Sprintf("%s: after the processors, the column %s holds values that are no %s, so it is text in the Parquet files that have them.", f.table, c.name, c.declared.Declaration()))
		}
	}
}

// keepsUnseen reports whether the file gets a declared column that none of its rows has. Spark and pyarrow take the
// columns of the first file for those of all, and for a table that starts empty that file has only a snapshot_end.
func (f *parquetFile) keepsUnseen(declared change.Column, inKey bool) bool {
	switch {
	case f.hasNewRow, checkColumnName(f.table, declared.Name) != nil:
		return false // a mapping has dropped or renamed it
	case len(f.columns) > 0:
		return declared.IsLegacyLOB()
	}
	return inKey || f.hasTableNotice
}

// noteAbsent lists each row's NULLs that only stand for a value which the message lacked.
func (f *parquetFile) noteAbsent(columns []*typedColumn) {
	lacking := slices.DeleteFunc(slices.Clone(columns), func(c *typedColumn) bool { return c.given == f.rows-f.notices })
	if len(lacking) == 0 {
		return
	}
	var names []string
	for row := range f.rows {
		names = names[:0]
		for _, c := range lacking {
			if c.cell(row).IsAbsent() {
				names = append(names, c.name)
			}
		}
		if len(names) > 0 && !change.Op(f.own[ownOp].cell(row).String()).IsNotice() {
			list, _ := json.Marshal(names) // strings cannot fail
			f.own[ownAbsent].put(row, change.StringValue(string(list)))
		}
	}
}
