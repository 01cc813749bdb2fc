package format

import (
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/change"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/sqlserver"
)

func tableWithColumns(t *testing.T, columns ...change.Column) *Table {
	source := &sqlserver.Source{}
	for i, column := range columns {
		source.Columns = append(source.Columns, sqlserver.Column{Column: column, Index: i})
	}
	table, err := NewTable(source, 0, Options{Stream: change.Stream{Format: change.Envelope}})
	require.NoError(t, err)
	return table
}

func TestOldRowThatLostItsBitsMayHaveHadAny(t *testing.T) {
	bit := change.Type{Base: "bit"}
	table := tableWithColumns(t, change.Column{Name: "a", Type: bit}, change.Column{Name: "note", Type: change.Type{Base: "nvarchar"}},
		change.Column{Name: "b", Type: bit}, change.Column{Name: "optional", Type: bit, Nullable: true})
	row := func(a, b any) string {
		return fmt.Sprintf(`{"a":%v,"note":",\"b\":null","b":%v,"optional":null}`, a, b)
	}

	assert.Equal(t, []string{row(true, false)}, table.PossibleRows(row(true, false)))
	assert.ElementsMatch(t, []string{row(false, false), row(false, true), row(true, false), row(true, true)}, table.PossibleRows(row("null", "null")))
	assert.True(t, table.MayHaveBeen(row(true, "null"), row(true, false)))
	assert.False(t, table.MayHaveBeen(row(true, "null"), row(false, false)))
	assert.False(t, table.MayHaveBeen(row(true, true), row(true, false)))
}

func TestTooManyLostBitsGiveNoRows(t *testing.T) {
	var columns []change.Column
	var fields []string
	for i := range mostLostBits + 1 {
		columns = append(columns, change.Column{Name: fmt.Sprint("b", i), Type: change.Type{Base: "bit"}})
		fields = append(fields, fmt.Sprintf(`"b%d":null`, i))
	}
	assert.Empty(t, tableWithColumns(t, columns...).PossibleRows("{"+strings.Join(fields, ",")+"}"))
}
