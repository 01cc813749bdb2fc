package conf

import (
	"math"
	"testing"
	"time"

	"github.com/redpanda-data/benthos/v4/public/service"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func readerOf(t *testing.T, yaml string) *Reader {
	parsed, err := service.NewConfigSpec().Fields(
		service.NewStringField("text").Optional(),
		service.NewObjectField("batch", service.NewIntField("rows").Default(1)),
		service.NewTLSToggledField("tls"),
	).ParseYAML(yaml, nil)
	require.NoError(t, err)
	return NewReader(parsed)
}

func TestValuesAreTakenAsPeopleWriteThem(t *testing.T) {
	assert.Equal(t, " secret ", readerOf(t, "text: ' secret '").String("text"))
	assert.Equal(t, "PLAIN", readerOf(t, "text: ' plain'").Choice([]string{"none", "PLAIN"}, "text"))
	assert.Equal(t, 90*time.Second, readerOf(t, "text: 1M 30s").Duration(0, "text"))
	assert.Equal(t, 8<<20, readerOf(t, "text: 8 mib").Size(1, 2<<30, "text"))
	assert.Equal(t, math.MaxInt32, readerOf(t, "text: 2GiB").Size(1, 2<<30, "text"))
	assert.NotNil(t, readerOf(t, "tls: {enabled: true}").TLS("tls"))
}

func TestOptionalFieldsMayBeLeftOut(t *testing.T) {
	r := readerOf(t, "{}")
	assert.Empty(t, r.String("text"))
	assert.Nil(t, r.Interpolated("text"))
	assert.Nil(t, r.TLS("tls"))
	assert.NoError(t, r.Err())
}

func TestFirstErrorNamesItsFieldAndWhatIsAllowed(t *testing.T) {
	for _, c := range []struct {
		yaml string
		read func(*Reader)
		want string
	}{
		{"text: c", func(r *Reader) { r.Choice([]string{"a", "b"}, "text") }, `text: "c" is not one of a, b`},
		{"batch: {rows: 0}", func(r *Reader) { r.Int(1, 9, "batch", "rows") }, "batch.rows: 0 is out of range; choose 1 to 9"},
		{"text: 1,5MiB", func(r *Reader) { r.Size(1<<10, 2<<30, "text") }, `text: "1,5MiB" is not a size from 1KiB to 2GiB, such as 8MiB`},
		{"text: 3GiB", func(r *Reader) { r.Size(1, 2<<30, "text") }, `text: "3GiB" is not a size from 1B to 2GiB, such as 8MiB`},
		{"text: -1s", func(r *Reader) { r.Duration(0, "text") }, `text: "-1s" is not a duration of at least 0s, such as 10s`},
	} {
		r := readerOf(t, c.yaml)
		c.read(r)
		r.Check(assert.AnError, "later")
		assert.EqualError(t, r.Err(), c.want)
	}
}
