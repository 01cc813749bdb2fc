package sqlserver_test

import (
	"database/sql/driver"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/keyrange"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/lsn"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/sqlserver"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/tests/harness"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/tests/standin"
)

// reader is a client of a test's server, whose first instance it reads.
type reader struct {
	t       *testing.T
	server  *sqlserver.Server
	client  *sqlserver.Client
	options sqlserver.ReadOptions
}

func newReader(t *testing.T, dsn string, excluded ...string) *reader {
	server, err := sqlserver.NewServer(dsn)
	require.NoError(t, err)
	client := server.Client(t.Context(), 1)
	t.Cleanup(client.Close)
	excludes := func(_, _, column string) bool { return slices.Contains(excluded, column) }
	return &reader{t, server, client, sqlserver.ReadOptions{Path: sqlserver.Auto, MaxValueBytes: 1 << 20, Excludes: excludes}}
}

func (r *reader) tryDescribe() (*sqlserver.Source, error) {
	instances, _, err := r.client.Instances(r.t.Context(), sqlserver.Database{})
	require.NoError(r.t, err)
	return r.client.Describe(r.t.Context(), sqlserver.Database{User: harness.Reader}, instances[0], r.options)
}

func (r *reader) describe() *sqlserver.Source {
	source, err := r.tryDescribe()
	require.NoError(r.t, err)
	return source
}

func (r *reader) describeTable() *sqlserver.Source {
	source, err := r.client.DescribeTable(r.t.Context(), r.describe())
	require.NoError(r.t, err)
	return source
}

func (r *reader) readAll(source *sqlserver.Source) error {
	head, _, err := r.client.Head(r.t.Context(), lsn.Last)
	require.NoError(r.t, err)
	return r.client.Read(r.t.Context(), source, lsn.Before(source.Start), head.LSN, 100, func(*sqlserver.Row) error { return nil })
}

func TestKeyIsTheFirstIndexThatCanServe(t *testing.T) {
	const columns = "a int NOT NULL, b int NOT NULL, maybe int, secret int NOT NULL, covered int MASKED WITH (FUNCTION = 'default()') NOT NULL"
	for name, c := range map[string]struct {
		before, after string
		key           []string
	}{
		"none":             {"CREATE INDEX x ON t (a)", "", nil},
		"unique":           {"CREATE UNIQUE INDEX x ON t (b, a) INCLUDE (maybe)", "", []string{"b", "a"}},
		"the older of two": {"CREATE UNIQUE INDEX y ON t (b, a)", "CREATE UNIQUE INDEX x ON t (a)", []string{"b", "a"}},
		"a later primary":  {"CREATE UNIQUE INDEX x ON t (a)", "ALTER TABLE t ADD CONSTRAINT pk PRIMARY KEY NONCLUSTERED (b)", []string{"b"}},
		"nullable":         {"CREATE UNIQUE INDEX x ON t (a, maybe)", "", nil},
		"filtered":         {"CREATE UNIQUE INDEX x ON t (a) WHERE a > 0", "", nil},
		"disabled":         {"CREATE UNIQUE INDEX x ON t (a)", "ALTER INDEX x ON t DISABLE", nil},
		"excluded":         {"CREATE UNIQUE INDEX x ON t (secret); CREATE UNIQUE INDEX y ON t (b)", "", []string{"b"}},
		"masked":           {"CREATE UNIQUE INDEX x ON t (covered)", "", nil},
		"not captured":     {"", "ALTER TABLE t ADD late int NOT NULL; CREATE UNIQUE INDEX x ON t (late)", nil},
	} {
		t.Run(name, func(t *testing.T) {
			s := harness.Start(t, standin.Options{})
			s.Exec("CREATE TABLE t (" + columns + "); GRANT SELECT ON t TO reader; " + c.before)
			s.Enable(harness.Function, "t", "dbo_t")
			for statement := range strings.SplitSeq(c.after, ";") {
				s.Exec("SET NOCOUNT ON; " + statement)
			}
			r := newReader(t, s.ReaderURL(), "secret")
			assert.Equal(t, c.key, r.describe().Key)
			assert.Len(t, r.describeTable().KeyColumns, len(c.key))
			assert.Empty(t, r.describe().Instance.Key)
		})
	}
}

func TestOnlyAChangeOfTheFoundKeyOutdatesASource(t *testing.T) {
	s := harness.Start(t, standin.Options{})
	s.Table(harness.ChangeTable, "t", "a int NOT NULL, b int NOT NULL")
	s.Commit("INSERT t VALUES (1, 1)")
	r := newReader(t, s.ReaderURL())
	for _, step := range []struct {
		ddl     string
		changes bool
	}{
		{"CREATE INDEX plain ON t (b)", false},
		{"CREATE UNIQUE INDEX x ON t (a)", true},
		{"CREATE UNIQUE INDEX y ON t (b)", false},
		{"DROP INDEX x ON t", true},
		{"ALTER INDEX y ON t DISABLE", true},
	} {
		source := r.describe()
		s.Exec(step.ddl)
		if err := r.readAll(source); step.changes {
			require.ErrorIs(t, err, sqlserver.ErrSchemaChanged, step.ddl)
		} else {
			require.NoError(t, err, step.ddl)
		}
	}
}

func TestColumnIsSeenAsAddedOnceCaptureReachesIt(t *testing.T) {
	s := harness.Start(t, standin.Options{})
	s.Table(harness.ChangeTable, "t", "id int PRIMARY KEY, ssn int", "@captured_column_list = N'id'")
	s.Commit("INSERT t VALUES (1, 1)")
	s.Exec("ALTER TABLE t ADD c int")
	r := newReader(t, s.ReaderURL())
	early := r.describe()
	require.Empty(t, early.Uncaptured)

	s.Commit("INSERT t VALUES (2, 2, 2)")
	err := r.readAll(early)
	require.ErrorIs(t, err, sqlserver.ErrSchemaChanged)
	assert.Equal(t, []string{"c"}, r.describe().Uncaptured)
}

func TestTraitsTellWhatThisLoginCannotSee(t *testing.T) {
	s := harness.Start(t, standin.Options{})
	s.Table(harness.Function, "t", "id int PRIMARY KEY, n int MASKED WITH (FUNCTION = 'default()')")
	s.Commit("INSERT t VALUES (1, 1)")
	r := newReader(t, s.ReaderURL())
	assert.Equal(t, sqlserver.Traits{Masked: []string{"n"}}, r.describe().Traits)
	s.Exec("GRANT UNMASK TO reader")
	unfiltered := r.describeTable()

	s.Exec("CREATE FUNCTION dbo.visible (@n int) RETURNS TABLE WITH SCHEMABINDING AS RETURN SELECT 1 AS yes WHERE @n = 1")
	s.Exec("CREATE SECURITY POLICY dbo.p ADD FILTER PREDICATE dbo.visible(n) ON dbo.t WITH (STATE = ON)")
	s.Exec("GRANT VIEW DEFINITION ON dbo.p TO reader")
	assert.Equal(t, sqlserver.Traits{RowSecurity: true}, r.describe().Traits)
	err := r.client.ReadRange(t.Context(), unfiltered, &keyrange.Range{}, unfiltered.Start, func([]driver.Value) error { return nil })
	require.ErrorIs(t, err, sqlserver.ErrSchemaChanged, "a policy that comes in the middle of a snapshot")

	s.Exec("ALTER SECURITY POLICY dbo.p WITH (STATE = OFF)")
	assert.Zero(t, r.describe().Traits)
}

func TestBoundariesOfAPartitionedTableAreExactAndCostAFewChunks(t *testing.T) {
	const rows, partitions, chunk = 12800, 64, 100
	for layout, dayOf := range map[string]func(id int) int{
		"ids rise with the day":    func(id int) int { return id * partitions / rows },
		"ids fall with the day":    func(id int) int { return partitions - 1 - id*partitions/rows },
		"ids are spread over days": func(id int) int { return id % partitions },
	} {
		t.Run(layout, func(t *testing.T) {
			s := harness.Start(t, standin.Options{})
			var days []string
			for day := 1; day < partitions; day++ {
				days = append(days, strconv.Itoa(day))
			}
			s.Exec("CREATE PARTITION FUNCTION [by]]day] (int) AS RANGE RIGHT FOR VALUES (%s); CREATE PARTITION SCHEME days AS PARTITION [by]]day] ALL TO ([PRIMARY])",
				strings.Join(days, ", "))
			s.Exec("CREATE TABLE dbo.t (id int NOT NULL, day int NOT NULL, PRIMARY KEY (id, day)) ON days (day); GRANT SELECT ON dbo.t TO reader")
			require.NoError(t, s.BulkInsert(s.Database, "dbo.t", rows, rows, func(id int) []any { return []any{id, dayOf(id)} }))
			s.Enable(harness.Function, "t", "dbo_t")
			r := newReader(t, s.ReaderURL())
			source := r.describeTable()

			from, below := "1050", "12000"
			for fromHigh, want := range map[bool]int{false: 1050 + chunk, true: 11999 - chunk} {
				before := s.Stats().RowsExamined
				value, found, err := r.client.Boundary(t.Context(), source, &keyrange.Range{From: &from, Below: &below}, chunk, fromHigh)
				require.NoError(t, err)
				assert.True(t, found)
				assert.Equal(t, strconv.Itoa(want), value)
				examined := s.Stats().RowsExamined - before
				assert.Less(t, examined, int64(partitions*chunk/2), "a chunk from each partition is twice that, and the range more still")
			}
			last := strconv.Itoa(rows - chunk)
			_, found, err := r.client.Boundary(t.Context(), source, &keyrange.Range{From: &last}, chunk, false)
			require.NoError(t, err)
			assert.False(t, found)
		})
	}
}

func TestRequestsOutlastTheCaptureJobsLocksAndSaySo(t *testing.T) {
	s := harness.Start(t, standin.Options{})
	harness.NeedStandIn(t, "way to hold a scan")
	s.Table(harness.Function, "t", "id int PRIMARY KEY")
	s.Commit("INSERT t VALUES (1), (2)")
	r := newReader(t, s.ReaderURL()+"&connection+timeout=3")
	source, table := r.describe(), r.describeTable()
	head, _, err := r.client.Head(t.Context(), lsn.Last)
	require.NoError(t, err)
	var log harness.Log
	r.server.Warnf = func(format string, args ...any) { fmt.Fprintf(&log, format, args...) }

	release := s.HoldScan(s.Database)
	var rows atomic.Int64
	outcomes := make(chan error)
	requests := []func() error{
		func() error {
			_, _, err := r.client.Head(t.Context(), lsn.Last)
			return err
		},
		func() error {
			_, err := r.client.Survey(slices.Repeat([]*sqlserver.Source{source}, 9)).Busy(t.Context(), slices.Repeat([]lsn.LSN{source.Start}, 9), head.LSN)
			return err
		},
		func() error {
			return r.client.Read(t.Context(), source, lsn.Before(source.Start), head.LSN, 9, func(*sqlserver.Row) error {
				rows.Add(1)
				return nil
			})
		},
		func() error {
			return r.client.ReadAll(t.Context(), table, head.LSN, func([]driver.Value) error {
				rows.Add(1)
				return nil
			})
		},
	}
	for _, request := range requests {
		go func() { outcomes <- request() }()
	}
	harness.Eventually(t, "the warning", func() bool { return strings.Contains(log.String(), "for a lock on the server") })
	release()
	for range requests {
		require.NoError(t, <-outcomes)
	}
	assert.EqualValues(t, 4, rows.Load())
	assert.Equal(t, 1, strings.Count(log.String(), "has waited"))
}

func TestErrorsOfATablesRequestsNameIt(t *testing.T) {
	s := harness.Start(t, standin.Options{})
	s.Table(harness.ChangeTable, "bad", "id int PRIMARY KEY")
	s.Commit("INSERT bad VALUES (1)")
	r := newReader(t, s.ReaderURL())
	source, table := r.describe(), r.describeTable()
	head, _, err := r.client.Head(t.Context(), lsn.Last)
	require.NoError(t, err)
	s.OnRequest(func(standin.Request) standin.Fault { return standin.Fault{ErrorNumber: 8134} })

	ctx, from := t.Context(), source.Start
	_, _, boundary := r.client.Boundary(ctx, table, &keyrange.Range{}, 1, false)
	_, busy := r.client.Survey([]*sqlserver.Source{source}).Busy(ctx, []lsn.LSN{from}, head.LSN)
	_, counted := r.client.CountRows(ctx, table)
	for i, err := range []error{
		boundary, busy, counted,
		r.client.Read(ctx, source, lsn.Before(from), head.LSN, 1, nil),
		r.client.CheckRead(ctx, source, lsn.Before(from), head.LSN),
		r.client.ReadRange(ctx, table, &keyrange.Range{}, head.LSN, nil),
		r.client.ReadAll(ctx, table, head.LSN, nil),
	} {
		assert.Regexp(t, `^dbo\.bad.*Msg 8134`, err, i)
	}
}

func TestInstanceWithoutCommandIDIsRefusedOnEveryPath(t *testing.T) {
	for _, granted := range []harness.Path{harness.ChangeTable, harness.Function} {
		s := harness.Start(t, standin.Options{NoCommandID: true})
		s.Table(granted, "t", "id int PRIMARY KEY")
		r := newReader(t, s.ReaderURL())
		_, err := r.client.Database(t.Context())
		require.ErrorContains(t, err, "KB3030352")
		// A patched server can have such an instance too, so Describe does not rely on the build.
		for _, r.options.Path = range []sqlserver.Path{sqlserver.Auto, sqlserver.ChangeTable, sqlserver.Function, sqlserver.Net} {
			r.options.NetFilter = "all"
			_, err = r.tryDescribe()
			require.ErrorContains(t, err, "lacks __$command_id, which the fix KB3030352 adds", r.options.Path)
		}
	}
}
