package s3

import (
	"cmp"
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"sync"

	"github.com/parquet-go/parquet-go"
	"github.com/parquet-go/parquet-go/compress"
	"github.com/redpanda-data/benthos/v4/public/service"

	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/change"
)

var parquetCodecs = map[string]compress.Codec{
	"auto": &parquet.Snappy, "snappy": &parquet.Snappy, "none": &parquet.Uncompressed, "gzip": &parquet.Gzip, "zstd": &parquet.Zstd,
}

// The columns that every file has, behind the table's. Their cells hold plain text.
const (
	ownOp = iota
	ownPosition
	ownLSN
	ownCommitTime
	ownBefore
	ownAbsent
	ownBegan
	ownNotice
	ownCount
)

var ownNames = [ownCount]string{"_op", "_position", "_lsn", "_commit_time", "_before", "_absent", "_began", "_notice"}

func parquetFormat(compression string, log *service.Logger) (format, error) {
	codec := parquetCodecs[compression]
	if codec == nil {
		return format{}, fmt.Errorf("%s: Parquet takes none, snappy, gzip or zstd, not %q", fieldCompression, compression)
	}
	var said sync.Map
	warnOnce := func(text string) {
		if _, repeated := said.LoadOrStore(text, true); !repeated {
			log.Warn(text)
		}
	}
	return format{extension: ".parquet", contentType: "application/vnd.apache.parquet", newFile: func(table *change.Table) file {
		return &parquetFile{table: table, codec: codec, warn: warnOnce, byName: map[string]*column{}}
	}}, nil
}

// parquetFile has a row for each message. It gathers the text of values first,
// since only all of a column's values tell which type can hold them.
type parquetFile struct {
	table *change.Table
	codec compress.Codec
	warn  func(string)

	rows    int
	own     [ownCount][]string
	columns []*column
	byName  map[string]*column
}

// column holds JSON values. A cell is empty, or beyond the end, where a row lacks the column.
type column struct {
	name  string
	cells []string
}

func (c *column) cell(row int) string {
	if row < len(c.cells) {
		return c.cells[row]
	}
	return ""
}

func (f *parquetFile) add(event change.TextEvent, body []byte) error {
	own := [ownCount]string{ownOp: string(event.Op), ownPosition: event.Position, ownLSN: event.LSN, ownCommitTime: event.CommitTime}
	row := event.After
	switch {
	case event.Op.IsNotice():
		row, own[ownBegan], own[ownNotice] = "", event.Began, string(body)
	case event.Op == change.Delete:
		row = cmp.Or(event.Before, event.Key)
	default:
		own[ownBefore] = string(event.Before)
	}
	if err := f.addCells(row); err != nil {
		return err
	}
	for i, text := range own {
		if text != "" {
			f.own[i] = put(f.own[i], f.rows, text)
		}
	}
	f.rows++
	return nil
}

func (f *parquetFile) addCells(row change.TextRow) error {
	next := 0
	for name, value := range row.All() {
		// Rows nearly always have the same columns in the same order.
		var c *column
		if next < len(f.columns) && f.columns[next].name == name {
			c = f.columns[next]
		} else if c = f.byName[name]; c == nil {
			if name == "" || slices.ContainsFunc(ownNames[:], func(own string) bool { return strings.EqualFold(own, name) }) {
				f.dropUnfinishedRow()
				return fmt.Errorf("a column cannot be named %q in Parquet, where %s describe the change; rename it in a mapping", name, strings.Join(ownNames[:], ", "))
			}
			c = &column{name: name}
			f.columns, f.byName[name] = append(f.columns, c), c
		}
		c.cells = put(c.cells, f.rows, value.Raw)
		next++
	}
	return nil
}

func (f *parquetFile) dropUnfinishedRow() {
	for _, c := range f.columns {
		c.cells = c.cells[:min(len(c.cells), f.rows)]
	}
}

// put sets a cell, and leaves those that it passes over empty.
func put(cells []string, row int, text string) []string {
	if row >= cap(cells) {
		// append grows a long slice by only a quarter, which copies a large batch five times over.
		cells = slices.Grow(cells, 2*row+1-len(cells))
	}
	for len(cells) <= row {
		cells = append(cells, "")
	}
	cells[row] = text
	return cells
}

func (f *parquetFile) encode() ([]byte, error) {
	columns := f.tableColumns()
	f.noteAbsent(columns)
	for i, name := range ownNames {
		kind := plainText
		if i == ownCommitTime {
			kind = instant
		}
		columns = append(columns, typedColumn{&column{name, f.own[i]}, kind})
	}
	return writeParquet(columns, f.rows, f.codec)
}

// tableColumns returns the declared columns that rows have, in the table's order, and then those from mappings.
func (f *parquetFile) tableColumns() (columns []typedColumn) {
	declared := map[string]bool{}
	for _, d := range f.table.Columns {
		declared[d.Name] = true
		inKey := slices.Contains(f.table.Key, d.Name)
		c := f.byName[d.Name]
		if c == nil && inKey && len(f.columns) == 0 {
			// Queries can then name the key of a table that has had only notices.
			c = &column{name: d.Name}
		}
		if c == nil {
			continue
		}
		typed, fits := c.typed(kindOf(d.Type, inKey))
		if !fits {
			f.warn(fmt.Sprintf("%s: after the processors, the column %s holds values that are no %s, so it is text in the Parquet files that have them.", f.table, d.Name, d.Declaration()))
		}
		columns = append(columns, typed)
	}
	for _, c := range f.columns {
		// Nulls alone give no type, and a guess would clash with other files.
		if !declared[c.name] && slices.ContainsFunc(c.cells, hasValue) {
			typed, _ := c.typed(boolean, bigint, double)
			columns = append(columns, typed)
		}
	}
	return columns
}

// typed takes the first kind that holds all of a column's values, or else text.
func (c *column) typed(kinds ...kind) (_ typedColumn, fits bool) {
	for _, kind := range kinds {
		if kind.holds(c.cells) {
			return typedColumn{c, kind}, true
		}
	}
	return typedColumn{c, text}, false
}

// noteAbsent lists each row's NULLs that only stand for a value which the message lacked.
func (f *parquetFile) noteAbsent(columns []typedColumn) {
	absent := map[int][]string{}
	for _, c := range columns {
		for row := range f.rows {
			if c.cell(row) == "" && !change.Op(f.own[ownOp][row]).IsNotice() {
				absent[row] = append(absent[row], c.name)
			}
		}
	}
	for row, names := range absent {
		list, _ := json.Marshal(names) // strings cannot fail
		f.own[ownAbsent] = put(f.own[ownAbsent], row, string(list))
	}
}
