package change_test

import (
	"errors"
	"testing"

	"github.com/redpanda-data/benthos/v4/public/service"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/change"
)

func message(body string) *service.Message {
	m := service.NewMessage([]byte(body))
	m.MetaSet(change.MetaTableInfo, `{"schema":"dbo","name":"t","key":["id"],"stream":{"format":"envelope"}}`)
	return m
}

func TestParseTakesFieldsInAnyOrder(t *testing.T) {
	var parser change.Parser
	event, err := parser.Parse(message(`{"after": {"id": 1, "op": "}"}, "before": null, "key": {"id": 1}, "op": "update", "position": "01"}`))
	require.NoError(t, err)
	assert.Equal(t, change.Event{Table: event.Table, Op: change.Update, Position: "01", Key: `{"id": 1}`, After: `{"id": 1, "op": "}"}`}, event)
}

func TestParseNamesWhatAMappingTookAway(t *testing.T) {
	var parser change.Parser
	for body, want := range map[string]string{
		`{"op":"insert","position":"01","key":{"id":1},"after":{"id":1}`: "no longer JSON",
		`{"position":"01"}`:                              `its "op" field`,
		`{"op":"delete","key":{"id":1}}`:                 `its "position" field`,
		`{"op":"delete","position":"01"}`:                `its "key" field`,
		`{"op":"insert","position":"01","key":{"id":1}}`: `its "after" field`,
		`{"op":"snapshot_end","position":"01"}`:          `its "began" field`,
	} {
		_, err := parser.Parse(message(body))
		assert.ErrorContains(t, err, want, body)
	}
}

func TestProcessorErrorIsQuotedWithoutValues(t *testing.T) {
	var parser change.Parser
	for _, failure := range []string{`expected number, got string ("secret")`, `expected string, got number (1234secret)`, `cannot parse 'secret'`, `bad {id:secret}`} {
		m := message(`{}`)
		m.SetError(errors.New("failed assignment (line 3): " + failure))
		_, err := parser.Table(m)
		require.ErrorContains(t, err, "dbo.t: a processor failed on the message, so it is not written: failed assignment (line 3): ")
		assert.NotContains(t, err.Error(), "secret")
	}
}
