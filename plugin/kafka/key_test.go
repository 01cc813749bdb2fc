package kafka

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/change"
)

func TestDebeziumKeyHasJavasFloatsWhateverAMappingMakesOfThem(t *testing.T) {
	table := tableOf("t", change.Debezium, "f", "r", "n")
	table.Columns = nil
	for name, base := range map[string]string{"f": "float", "r": "real", "n": "bigint"} {
		table.Columns = append(table.Columns, change.Column{Name: name, Type: change.Type{Base: base}})
	}
	for _, key := range []string{`{"f":2.0,"r":0.3,"n":2}`, `{"f":2.5E21,"r":1.6777216E7,"n":9007199254740993}`, `{"f":-3.0E-7,"r":1.4E-45,"n":0}`} {
		for _, mapping := range []string{"root = this", "root = this\nroot.after.f = this.after.f.number()\nroot.after.r = this.after.r.number()"} {
			entries, err := entriesOf(t, "", mapped(t, messageOf(table, change.Insert, `{"after":`+key+`}`), mapping))
			require.NoError(t, err)
			assert.Equal(t, key, string(entries[0].Key))
		}
	}
}

func TestBeginAndCommitShareATopicAndAKey(t *testing.T) {
	for _, format := range []change.Format{change.Envelope, change.FlatRow, change.Debezium} {
		for _, op := range []change.Op{change.Begin, change.Commit} {
			message := messageOf(tableOf("t", format, "id"), op, `{"op":"`+string(op)+`","position":"1"}`)
			message.MetaSet(change.MetaLSN, "0x0000002A000001F8000B")
			entries, err := entriesOf(t, "topic_prefix: erp\ntopic: rows\nkey: k", message)
			require.NoError(t, err)
			assert.Equal(t, `erp.transaction {"id":"0000002a:000001f8:000b"}`, entries[0].Topic+" "+string(entries[0].Key))

			message.MetaDelete(change.MetaLSN)
			_, err = entriesOf(t, "", message)
			require.ErrorContains(t, err, "lsn metadata")
		}
	}
}
