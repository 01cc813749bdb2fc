package s3

import (
	"strings"

	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/change"
)

// blockRows is how many cells go to the writer together. It ends a page only between writes.
const blockRows = 256

// column has a cell that is absent where a row lacks it.
//
// It copies the values' text. Pointers into a hundred thousand messages would cost
// more: the garbage collector follows each, and the writer would find none in the CPU's cache.
type column struct {
	name string
	// blocks has blockRows cells in each but the last.
	blocks []*block
	// rows counts the cells, and given those that are not absent. All beyond the end are.
	rows, given int
	// first is the first cell that is set.
	first change.Value
}

// block has the texts of its cells end to end.
type block struct {
	text  strings.Builder
	ends  []int
	forms []change.Form
}

// put sets a cell behind the last, and leaves those that it passes over absent.
func (c *column) put(row int, value change.Value) {
	if value.IsAbsent() {
		return
	}
	for c.rows < row {
		c.append(change.Value{})
	}
	c.append(value)
	c.given++
	if value.IsSet() && !c.first.IsSet() {
		c.first = value
	}
}

func (c *column) append(value change.Value) {
	if c.rows%blockRows == 0 {
		c.addBlock()
	}
	b := c.blocks[len(c.blocks)-1]
	b.text.WriteString(value.String())
	b.ends, b.forms = append(b.ends, b.text.Len()), append(b.forms, value.Form())
	c.rows++
}

// addBlock expects a block to be like the one before it. The first starts small, since many files have few rows.
func (c *column) addBlock() {
	b := &block{}
	if c.rows > 0 {
		size := c.blocks[len(c.blocks)-1].text.Len()
		b.text.Grow(size + size/16)
		b.ends, b.forms = make([]int, 0, blockRows), make([]change.Form, 0, blockRows)
	}
	c.blocks = append(c.blocks, b)
}

func (c *column) cell(row int) change.Value {
	if row >= c.rows {
		return change.Value{}
	}
	b, at, start := c.blocks[row/blockRows], row%blockRows, 0
	if at > 0 {
		start = b.ends[at-1]
	}
	return b.forms[at].Value(b.text.String()[start:b.ends[at]])
}
