package change_test

import (
	"encoding/json"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/change"
)

func TestTypeFromTableInfoKnowsItsKind(t *testing.T) {
	for info, want := range map[string]struct {
		kind        change.Kind
		fraction    int
		declaration string
	}{
		`{"type":"decimal","precision":9,"scale":2}`: {change.KindDecimal, 2, "decimal(9,2)"},
		`{"type":"money"}`:                           {change.KindDecimal, 4, "money"},
		`{"type":"datetime"}`:                        {change.KindDateTime, 3, "datetime"},
		`{"type":"datetime2"}`:                       {change.KindDateTime, 0, "datetime2(0)"},
		`{"type":"varchar","length":-1}`:             {change.KindText, 0, "varchar(max)"},
		`{"type":"binary","length":8}`:               {change.KindBinary, 0, "binary(8)"},
		`{"type":"json"}`:                            {change.KindJSON, 0, "json"},
		`{"type":"point3d"}`:                         {change.KindUnknown, 0, "point3d"},
	} {
		var column change.Column
		require.NoError(t, json.Unmarshal([]byte(info), &column))
		assert.Equal(t, want.kind, column.Kind(), info)
		assert.Equal(t, want.fraction, column.FractionDigits(), info)
		assert.Equal(t, want.declaration, column.Declaration())
	}
}

func TestAccessorsTakeOnlyTheirOwnForm(t *testing.T) {
	timeOf := func(kind change.Kind) func(change.Value) (any, bool) {
		return func(v change.Value) (any, bool) {
			parsed, ok := v.Time(kind)
			return parsed.UTC().Format(time.RFC3339Nano), ok
		}
	}
	for _, c := range []struct {
		read func(change.Value) (any, bool)
		good string
		want any
		bad  []string
	}{
		{func(v change.Value) (any, bool) { return v.Bool() }, `true`, true, []string{`"true"`, `1`}},
		{func(v change.Value) (any, bool) { return v.Int(16) }, `-32768`, int64(-32768), []string{`32768`, `"1"`, `1.5`}},
		{func(v change.Value) (any, bool) { return v.Float(32) }, `0.5`, 0.5, []string{`1e39`, `"NaN"`}},
		{func(v change.Value) (any, bool) { return v.Bytes() }, `"AQI="`, []byte{1, 2}, []string{`1234`, `"a"`}},
		{timeOf(change.KindDate), `"0001-01-01"`, "0001-01-01T00:00:00Z", []string{`"2027-02-30"`, `20820`}},
		{timeOf(change.KindTime), `"23:59:59.9999999"`, "1970-01-01T23:59:59.9999999Z", []string{`"2027-01-02"`}},
		{timeOf(change.KindDateTime), `"2027-01-02T09:15:00"`, "2027-01-02T09:15:00Z", []string{`"2027-01-02T09:15:00Z"`}},
		{timeOf(change.KindDateTimeOffset), `"2027-01-02T09:15:00+01:00"`, "2027-01-02T08:15:00Z", []string{`"2027-01-02T09:15:00"`}},
	} {
		value, err := change.ParseValue(c.good)
		require.NoError(t, err)
		got, ok := c.read(value)
		assert.True(t, ok, c.good)
		assert.Equal(t, c.want, got)
		for _, text := range append(c.bad, `null`) {
			value, err := change.ParseValue(text)
			require.NoError(t, err)
			_, ok := c.read(value)
			assert.False(t, ok, "%s read like %s", text, c.good)
		}
	}
}
