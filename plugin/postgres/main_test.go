package postgres

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"log"
	"log/slog"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/jackc/pgx/v5"
	"github.com/redpanda-data/benthos/v4/public/service"
	"github.com/stretchr/testify/require"
	"github.com/tidwall/gjson"

	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/internal/sink"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/internal/sink/link"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/change"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/tests/harness"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/tests/servers"
)

var server *servers.Postgres

func TestMain(m *testing.M) {
	var err error
	if server, err = servers.StartPostgres(); err != nil {
		log.Fatal(err)
	}
	code := m.Run()
	server.Close()
	os.Exit(code)
}

// rig is an output with a database of its own.
type rig struct {
	servers.Database
	t      *testing.T
	output *output
	log    harness.Log
	// input is nil for messages that have lost their context.
	input *fakeInput
}

// newRig takes the YAML of the fields other than dsn.
func newRig(t *testing.T, fields string) *rig {
	t.Parallel()
	s := &rig{Database: server.Database(t), t: t}
	s.restart(s.DSN, fields)
	return s
}

func (s *rig) restart(dsn, fields string) {
	parsed, err := outputSpec().ParseYAML(fmt.Sprintf("dsn: %q\n%s", dsn, fields), nil)
	require.NoError(s.t, err)
	if s.output != nil {
		s.output.destination.pool.Close()
	}
	s.output, err = newOutput(parsed, service.MockResources())
	require.NoError(s.t, err)
	s.output.log = service.NewLoggerFromSlog(slog.New(slog.NewTextHandler(&s.log, nil)))
	s.t.Cleanup(s.output.destination.pool.Close)
	require.NoError(s.t, s.output.Connect(s.t.Context()))
}

// newLinkedRig has its messages come from a fakeInput.
func newLinkedRig(t *testing.T, fields string) *rig {
	s := newRig(t, fields)
	s.input = newFakeInput("first")
	return s
}

// fakeInput admits every batch unless it is told otherwise.
type fakeInput struct {
	owner           link.Owner
	turnsBack       bool
	reading         []string
	held, confirmed []link.Receipt
	blocked         chan link.Refusal
}

func newFakeInput(checkpoint string) *fakeInput {
	return &fakeInput{owner: link.Owner{Checkpoint: checkpoint, Key: "mssql_cdc", Server: "db:1433", Database: "shop"}, blocked: make(chan link.Refusal, 1)}
}

func (f *fakeInput) Owner() link.Owner                        { return f.owner }
func (f *fakeInput) Confirm(_ string, written []link.Receipt) { f.confirmed = written }
func (f *fakeInput) Unblock(string)                           {}

func (f *fakeInput) Admit(_ string, held []link.Receipt) bool {
	f.held = held
	return !f.turnsBack
}

func (f *fakeInput) IsReading(_ context.Context, checkpoint string) (bool, error) {
	return slices.Contains(f.reading, checkpoint), nil
}

func (f *fakeInput) Block(_ string, refusal link.Refusal) {
	select {
	case f.blocked <- refusal:
	default:
	}
}

func (s *rig) try(batch ...*service.Message) error {
	if s.input != nil {
		ctx := change.WithTenure(link.WithInput(s.t.Context(), s.input), change.Tenure{Checkpoint: s.input.owner.Checkpoint, Number: 1})
		batch = slices.Clone(batch)
		for i := range batch {
			batch[i] = batch[i].WithContext(ctx)
		}
	}
	return s.output.WriteBatch(s.t.Context(), batch)
}

func (s *rig) receipts() []link.Receipt {
	s.t.Helper()
	receipts, err := s.output.destination.Receipts(s.t.Context(), s.input.owner)
	require.NoError(s.t, err)
	return receipts
}

// asNewUser returns the DSN of a new user, and runs statements in which %[1]s is its name.
func (s *rig) asNewUser(grants string) string {
	role := "writer_" + s.Rows("SELECT current_database()")[0]
	s.Exec(fmt.Sprintf("CREATE ROLE %[1]s LOGIN PASSWORD '"+server.Password+"'; "+grants, role))
	return strings.Replace(s.DSN, "//postgres:", "//"+role+":", 1)
}

// hold runs statements in a transaction that lasts until the returned function is called.
func (s *rig) hold(statements string) (release func()) {
	conn, err := pgx.Connect(s.t.Context(), s.DSN)
	require.NoError(s.t, err)
	release = func() { _ = conn.Close(s.t.Context()) }
	s.t.Cleanup(release)
	_, err = conn.Exec(s.t.Context(), "BEGIN; "+statements)
	require.NoError(s.t, err)
	return release
}

func (s *rig) write(batch ...*service.Message) {
	s.t.Helper()
	require.NoError(s.t, s.try(batch...))
}

// refuses also checks that the error is for the whole batch, and that it does not quote the value "secret".
func (s *rig) refuses(want string, batch ...*service.Message) link.Refusal {
	s.t.Helper()
	err := s.try(batch...)
	require.ErrorContains(s.t, err, want)
	require.NotErrorAs(s.t, err, new(*service.BatchError))
	require.NotContains(s.t, err.Error()+s.log.String(), "secret")
	return sink.RefusalOf(err)
}

// columns lists a table's columns, without the position.
func (s *rig) columns(table string) []string {
	return s.Rows(`SELECT attname || ' ' || format_type(atttypid, atttypmod) FROM pg_attribute
		WHERE attrelid = ` + literal(table) + `::regclass AND attnum > 0 AND NOT attisdropped AND attname <> '_cdc_position' ORDER BY attnum`)
}

// source makes messages as the input does, with rising positions.
type source struct {
	change.Table
	position int
}

var (
	intType  = change.Type{Base: "int"}
	nameType = change.Type{Base: "nvarchar", Length: 20}
)

// newSource is dbo.<name> with the key id, and then the columns v, w and x as far as there are types.
func newSource(name string, types ...change.Type) *source {
	s := &source{Table: change.Table{Database: "shop", Schema: "dbo", Name: name, Key: []string{"id"}, Stream: change.Stream{Format: change.Envelope, FromSnapshot: true}}}
	for i, each := range types {
		s.Columns = append(s.Columns, change.Column{Name: []string{"id", "v", "w", "x"}[i], Type: each})
	}
	return s
}

func position(n int) string { return fmt.Sprintf("%054X", n) }

func (s *source) nextPosition() string { return position(s.position + 1) }

// snapshot returns a whole one, of rows that are given as the members of their objects. Only its rows carry the pass.
func (s *source) snapshot(rows ...string) (batch service.MessageBatch) {
	s.Stream.Pass = s.nextPosition()
	for _, members := range rows {
		batch = append(batch, s.event(change.Read, "", members))
	}
	batch = append(batch, s.end(s.Stream.Pass))
	s.Stream.Pass = ""
	return batch
}

// event takes the members of the old and the new row, or "", and any further fields.
func (s *source) event(op change.Op, before, after string, fields ...string) *service.Message {
	for side, members := range map[string]string{"before": before, "after": after} {
		if members != "" {
			fields = append(fields, fmt.Sprintf(`%q:{%s}`, side, members))
		}
	}
	if len(s.Key) > 0 {
		key, _ := json.Marshal(s.Key)
		fields = append(fields, `"key":`+gjson.Get("{"+cmp.Or(after, before)+"}", "{"+strings.ReplaceAll(string(key[1:len(key)-1]), `"`, "")+"}").Raw)
	}
	return s.message(op, strings.Join(fields, ","))
}

// message takes the fields after op and position.
func (s *source) message(op change.Op, fields string) *service.Message {
	message := service.NewMessage(fmt.Appendf(nil, `{"op":%q,"position":%q,%s}`, op, s.nextPosition(), fields))
	s.position++
	info, _ := json.Marshal(s.Table)
	message.MetaSet(change.MetaTableInfo, string(info))
	message.MetaSet(change.MetaTable, s.Name)
	message.MetaSet(change.MetaOperation, string(op))
	return message
}

// row takes the JSON of the row's id and of its other members.
func (s *source) row(op change.Op, id any, members string) *service.Message {
	side := "after"
	if op == change.Delete {
		side = "before"
	}
	if members != "" {
		members = "," + members
	}
	return s.message(op, fmt.Sprintf(`"key":{"id":%v},%q:{"id":%[1]v%[3]s}`, id, side, members))
}

func (s *source) end(began string) *service.Message {
	return s.message(change.SnapshotEnd, fmt.Sprintf(`"began":%q`, began))
}

// reads are enough for COPY if they span copyRows ids.
func (s *source) reads(first, last int, members string) (batch service.MessageBatch) {
	for id := first; id <= last; id++ {
		batch = append(batch, s.row(change.Read, id, members))
	}
	return batch
}
