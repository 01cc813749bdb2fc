//go:build interop && spark

package sinktest

import (
	"testing"

	"github.com/stretchr/testify/assert"
)

// It needs Java, and a $PYTHON that has pyspark.
func TestLakeOpensInSpark(t *testing.T) {
	mixed := readWithPython(t, "read_spark.py", map[string]string{
		"uniqueidentifier": "00112233445566778899AABBCCDDEEFF", "time(3)": "33300100000", "time(7)": "86399999999000",
		"money": "-922337203685477.5808", "date": "0001-01-01", "datetime2(6)": "9999-12-31 23:59:59.999999",
		"tinyint": "255", "datetimeoffset(2)": "2027-01-02 18:45:00.12", "decimal(5,2)": "1.10",
	})
	assert.ElementsMatch(t, []any{"33300100000", "0", "34200250000", "10800500000"}, mixed.column("Inizio"))
}
