package postgres

import (
	"encoding/json"
	"fmt"
	"log"
	"log/slog"
	"os"
	"testing"

	"github.com/redpanda-data/benthos/v4/public/service"
	"github.com/stretchr/testify/require"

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

// sink is an output with a database of its own.
type sink struct {
	servers.Database
	t      *testing.T
	output *output
	log    harness.Log
}

// newSink takes the YAML of the fields other than dsn.
func newSink(t *testing.T, fields string) *sink {
	t.Parallel()
	s := &sink{Database: server.Database(t), t: t}
	s.restart(s.DSN, fields)
	return s
}

func (s *sink) restart(dsn, fields string) {
	conf, err := outputSpec().ParseYAML(fmt.Sprintf("dsn: %q\n%s", dsn, fields), nil)
	require.NoError(s.t, err)
	s.output, err = newOutput(conf, service.NewLoggerFromSlog(slog.New(slog.NewTextHandler(&s.log, nil))))
	require.NoError(s.t, err)
	s.t.Cleanup(s.output.pool.Close)
	require.NoError(s.t, s.output.Connect(s.t.Context()))
}

func (s *sink) write(batch ...*service.Message) {
	s.t.Helper()
	require.NoError(s.t, s.output.WriteBatch(s.t.Context(), batch))
}

// refuses also checks that the error is for the whole batch, and that it does not quote the value "secret".
func (s *sink) refuses(want string, batch ...*service.Message) {
	s.t.Helper()
	err := s.output.WriteBatch(s.t.Context(), batch)
	require.ErrorContains(s.t, err, want)
	require.NotErrorAs(s.t, err, new(*service.BatchError))
	require.NotContains(s.t, err.Error()+s.log.String(), "secret")
}

// columns lists a table's columns, without the position.
func (s *sink) columns(table string) []string {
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

func (s *source) nextPosition() string { return fmt.Sprintf("%054X", s.position+1) }

// message takes the fields after op and position.
func (s *source) message(op change.Op, fields string) *service.Message {
	message := service.NewMessage(fmt.Appendf(nil, `{"op":%q,"position":%q,%s}`, op, s.nextPosition(), fields))
	s.position++
	info, _ := json.Marshal(s.Table)
	message.MetaSet(change.MetaTableInfo, string(info))
	message.MetaSet(change.MetaTable, s.Name)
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
