package selector

import (
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestGrantForAHiddenTableNamesIt(t *testing.T) {
	for entry, table := range map[string]string{
		"dbo_Order_Lines": "[dbo].[Order_Lines]",
		"my_schema.t":     "[my_schema].[t]",
		"[a.b].[c]]d]":    "[a.b].[c]]d]",
		"dbo.*":           "<schema>.<table>",
		"audit7":          "<schema>.<table>",
	} {
		assert.Equal(t, table, guessTable(entry))
	}
}
