package iceberg

import (
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/redpanda-data/benthos/v4/public/service"
	"github.com/stretchr/testify/require"

	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/change"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/outputtest"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/tests/icebergtest"
)

// TestMain keeps the machine's own AWS settings and identity out of the tests.
func TestMain(m *testing.M) {
	for name, value := range map[string]string{
		"AWS_EC2_METADATA_DISABLED": "true", "AWS_CONFIG_FILE": os.DevNull, "AWS_SHARED_CREDENTIALS_FILE": os.DevNull, "AWS_PROFILE": "",
	} {
		if err := os.Setenv(name, value); err != nil {
			panic(err)
		}
	}
	m.Run()
}

// rig is an output with a catalog of its own, which is sent the changes of shop.dbo.t.
type rig struct {
	t       *testing.T
	catalog *icebergtest.Client
	stored  icebergtest.Table
	fields  string
	indexes string
	output  *outputtest.Output
	input   *outputtest.Input
	source  change.Table
	// position is that of the last message made.
	position int
}

var (
	intType  = change.Type{Base: "int"}
	textType = change.Type{Base: "nvarchar", Length: 100}
)

func column(name string, sql change.Type) change.Column {
	return change.Column{Name: name, Type: sql, Nullable: true}
}

// newRig has the key id and a text v. The fields each start with a comma.
func newRig(t *testing.T, fields string) *rig {
	return rigOn(t, icebergtest.Start(t), "", fields)
}

func rigOn(t *testing.T, catalog *icebergtest.Client, signIn, fields string) *rig {
	r := &rig{t: t, catalog: catalog, stored: catalog.Table("shop", "dbo_t"), indexes: t.TempDir(), input: outputtest.NewInput("first")}
	r.fields = fmt.Sprintf("catalog: {uri: %q%s}, index_directory: %q%s", catalog.URI, signIn, r.indexes, fields)
	r.source = change.Table{
		Database: "shop", Schema: "dbo", Name: "t", Key: []string{"id"}, Columns: []change.Column{column("id", intType), column("v", textType)},
		Stream: change.Stream{Format: change.Envelope, FromSnapshot: true},
	}
	r.restart()
	return r
}

// restart goes on with a new output. The old one is left as it is, as after a kill.
func (r *rig) restart() {
	var err error
	r.output, err = outputtest.Open(r.t, outputName, r.fields)
	require.NoError(r.t, err)
}

func (r *rig) message(op change.Op, members string) *service.Message {
	r.position++
	return r.input.Message(r.source, fmt.Sprintf(`{"op":%q,"position":%q,%s}`, op, outputtest.Position(r.position), members))
}

// change takes the JSON members of the row. The key's are the first of them.
func (r *rig) change(op change.Op, row string) *service.Message {
	side, key := "after", ""
	if op == change.Delete {
		side = "before"
	}
	if n := len(r.source.Key); n > 0 {
		key = `"key":{` + strings.Join(strings.Split(row, ",")[:n], ",") + "},"
	}
	return r.message(op, fmt.Sprintf(`%s%q:{%s}`, key, side, row))
}

// snapshot returns the messages of a whole one.
func (r *rig) snapshot(rows ...string) (batch service.MessageBatch) {
	r.position++
	r.source.Stream.Pass = outputtest.Position(r.position)
	for _, row := range rows {
		batch = append(batch, r.change(change.Read, row))
	}
	batch = append(batch, r.message(change.SnapshotEnd, fmt.Sprintf(`"began":%q`, r.source.Stream.Pass)))
	r.source.Stream.Pass = ""
	return batch
}

func (r *rig) write(batch ...*service.Message) {
	r.t.Helper()
	_, err := r.output.Write(batch)
	require.NoError(r.t, err)
}

// refused requires that a batch is rejected for good, for a reason that matches.
func (r *rig) refused(reason string, batch ...*service.Message) {
	r.t.Helper()
	_, err := r.output.Write(batch)
	require.Error(r.t, err)
	require.Regexp(r.t, reason, err.Error())
	require.True(r.t, r.input.Blocked()[0].Lasting)
}

// rows returns the JSON of the given columns in each row, with spaces between, sorted.
func (r *rig) rows(columns ...string) []string { return textsOf(r.stored.Rows(), columns...) }

func textsOf(rows []icebergtest.Row, columns ...string) (texts []string) {
	for _, row := range rows {
		var values []string
		for _, name := range columns {
			values = append(values, string(row[name]))
		}
		texts = append(texts, strings.Join(values, " "))
	}
	slices.Sort(texts)
	return texts
}

func (r *rig) check(tables ...change.Table) (reasons []string) {
	refusals, err := outputtest.Check(r.t, outputName, r.fields, r.input.Identity, tables...)
	require.NoError(r.t, err)
	for _, refusal := range refusals {
		reasons = append(reasons, refusal.Reason)
	}
	return reasons
}

// held returns the serial that the destination has for the table, or 0.
func (r *rig) held() int64 {
	name, _, _ := r.input.Receipts()
	destination, found := r.output.Destination(name)
	require.True(r.t, found)
	receipts, err := destination.Receipts(r.t.Context(), r.input.Identity)
	require.NoError(r.t, err)
	if len(receipts) == 0 {
		return 0
	}
	return receipts[0].Serial
}
