package s3

import (
	"bytes"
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

// writeAtOnce is how many values go to the writer together, which ends a page only between writes.
const writeAtOnce = 256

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

func (f *parquetFile) add(event *change.Event, body []byte) error {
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

func (f *parquetFile) addCells(row change.Row) error {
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
	for len(cells) <= row {
		cells = append(cells, "")
	}
	cells[row] = text
	return cells
}

// typedColumn is a column that is ready to be written.
type typedColumn struct {
	name   string
	node   parquet.Node
	values []parquet.Value
}

func (f *parquetFile) encode() ([]byte, error) {
	columns := f.tableColumns()
	f.noteAbsent(columns)
	for i, name := range ownNames {
		kind := plainText
		if i == ownCommitTime {
			kind = instant
		}
		values, _ := kind.convert(f.own[i], f.rows) // commit times were checked for their partition
		columns = append(columns, typedColumn{name, kind.node, values})
	}
	return write(columns, f.codec)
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
		typed, fits := f.typed(c, kindOf(d.Type, inKey))
		if !fits {
			f.warn(fmt.Sprintf("%s: after the processors, the column %s holds values that are no %s, so it is text in the Parquet files that have them.", f.table, d.Name, d.Type))
		}
		columns = append(columns, typed)
	}
	for _, c := range f.columns {
		// Nulls alone give no type, and a guess would clash with other files.
		if !declared[c.name] && slices.ContainsFunc(c.cells, hasValue) {
			typed, _ := f.typed(c, boolean, bigint, double)
			columns = append(columns, typed)
		}
	}
	return columns
}

// typed takes the first kind that holds all of a column's values, or else text.
func (f *parquetFile) typed(c *column, kinds ...kind) (_ typedColumn, fits bool) {
	for _, kind := range kinds {
		if values, fits := kind.convert(c.cells, f.rows); fits {
			return typedColumn{c.name, kind.node, values}, true
		}
	}
	values, _ := text.convert(c.cells, f.rows) // text holds anything
	return typedColumn{c.name, text.node, values}, false
}

// noteAbsent lists each row's NULLs that only stand for a value which the message lacked.
func (f *parquetFile) noteAbsent(columns []typedColumn) {
	absent := map[int][]string{}
	for _, typed := range columns {
		c := f.byName[typed.name]
		for row := 0; c != nil && row < f.rows; row++ {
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

// orderedGroup keeps columns in their order. A parquet.Group sorts them by name.
type orderedGroup struct {
	parquet.Group
	fields []parquet.Field
}

func (g orderedGroup) Fields() []parquet.Field { return g.fields }

func write(columns []typedColumn, codec compress.Codec) ([]byte, error) {
	root := orderedGroup{Group: parquet.Group{}}
	for _, c := range columns {
		root.Group[c.name] = parquet.Optional(c.node)
		root.fields = append(root.fields, parquet.Group{c.name: root.Group[c.name]}.Fields()...)
	}
	var body bytes.Buffer
	// Version 1 pages and plain text are what every reader knows.
	writer := parquet.NewWriter(&body, parquet.NewSchema("change", root), parquet.Compression(codec),
		parquet.DataPageVersion(1), parquet.DefaultEncodingFor(parquet.ByteArray, &parquet.Plain), parquet.DataPageStatistics(false))
	for i, columnWriter := range writer.ColumnWriters() {
		for values := range slices.Chunk(columns[i].values, writeAtOnce) {
			if _, err := columnWriter.WriteRowValues(values); err != nil {
				return nil, fmt.Errorf("writing the Parquet column %s: %w", columns[i].name, err)
			}
		}
	}
	if err := writer.Close(); err != nil {
		return nil, fmt.Errorf("writing Parquet: %w", err)
	}
	return body.Bytes(), nil
}
