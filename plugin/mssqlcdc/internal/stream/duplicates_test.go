package stream

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/sqlserver"
)

// writeRowByRow adds one transaction to a table whose key no index enforces. Each word is
// an insert "+1a", a delete "-1a" or an update "1a>2b", of the row with that id and value.
func writeRowByRow(t *testing.T, text string) *database {
	d := newDatabase(t, sqlserver.ChangeTable)
	source := d.tables[0].Source
	source.KeyUnproven = true
	d.begin()
	for word := range strings.FieldsSeq(text) {
		switch word[0] {
		case '+':
			d.write(0, int64(word[1]-'0'), word[2:], sqlserver.OpInsert)
		case '-':
			d.write(0, int64(word[1]-'0'), word[2:], sqlserver.OpDelete)
		default:
			d.write(0, int64(word[0]-'0'), word[1:2], sqlserver.OpBeforeUpdate)
			d.seq = d.seq.Prev()
			d.write(0, int64(word[3]-'0'), word[4:], sqlserver.OpAfterUpdate)
		}
	}
	return d
}

func TestRowsThatShareAKeyForAMoment(t *testing.T) {
	for given, want := range map[string]string{
		"1a>2a 2b>3b":     "-1 -2 +3 +2",
		"2b>3b 1a>2a":     "-2 +3 -1 +2",
		"+1a -1a":         "+1 -1",
		"+1a -1b":         "-1 +1",
		"+1a 1a>1b -1b":   "+1 ~1 -1",
		"1a>2a 2a>3a":     "may as well have moved one row twice",
		"+1a +1b -1c":     "fit no order",
		"+1a 1a>1b -1c":   "fit no order",
		"+1a -2a 3a>3b":   "+1 -2 ~3",
		"+1a -1b +1c -1a": "-1 +1 -1 +1",
	} {
		s, err := writeRowByRow(t, given).planAll(1)
		if strings.ContainsAny(want, "+-") {
			require.NoError(t, err, given)
			assert.Equal(t, want, signsOf(s.messages), given)
		} else {
			assert.ErrorContains(t, err, want, given)
		}
	}
}

func TestSharedKeyInATransactionTooLargeToReorderStops(t *testing.T) {
	value := strings.Repeat("x", maxReorderBytes/8)
	for given, wantErr := range map[string]bool{"+1a -1b": true, "+1a -1a": false} {
		d := writeRowByRow(t, given)
		for id := range int64(10) {
			d.write(0, 10+id, value, sqlserver.OpInsert)
		}
		s, err := d.planAll(1)
		if wantErr {
			require.ErrorContains(t, err, "too large to put in order")
		} else {
			require.NoError(t, err)
			assert.Len(t, s.messages, 12)
		}
	}
}
