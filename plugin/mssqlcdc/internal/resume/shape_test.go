package resume

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/change"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/checkpoint"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/fake"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/sqlserver"
)

func TestTypeChangesThatCanAlterValues(t *testing.T) {
	sized := func(base string, length int) checkpoint.ColumnType {
		return checkpoint.ColumnType{Type: change.Type{Base: base, Length: length}}
	}
	scaled := func(base string, precision, scale int) checkpoint.ColumnType {
		return checkpoint.ColumnType{Type: change.Type{Base: base, Precision: precision, Scale: scale}}
	}
	greek := sized("varchar", 5)
	greek.Collation = "Greek_CI_AS"
	for _, c := range []struct {
		from, to checkpoint.ColumnType
		alters   bool
	}{
		{sized("int", 0), sized("bigint", 0), false},
		{sized("int", 0), sized("tinyint", 0), false},
		{sized("int", 0), sized("varchar", 20), true},
		{sized("float", 0), sized("real", 0), true},
		{scaled("decimal", 9, 3), scaled("decimal", 9, 2), true},
		{scaled("decimal", 9, 2), scaled("decimal", 12, 3), false},
		{sized("money", 0), scaled("decimal", 19, 2), true},
		{scaled("datetime2", 0, 7), scaled("datetime2", 0, 3), true},
		{scaled("time", 0, 3), scaled("time", 0, 7), false},
		{sized("datetime", 0), scaled("datetime2", 0, 7), true},
		{sized("varchar", 5), sized("nvarchar", change.Max), false},
		{sized("varchar", change.Max), sized("varchar", 5), true},
		{sized("nvarchar", 5), sized("varchar", 5), true},
		{sized("varchar", 5), greek, true},
		{sized("varchar", 5), sized("char", 5), true},
		{sized("binary", 5), sized("binary", 6), true},
		{sized("char", 5), sized("varchar", 5), false},
	} {
		assert.Equal(t, c.alters, mayAlterValues(c.from, c.to), "%s to %s", describeType(c.from), describeType(c.to))
	}
}

func TestChangeThatACopyCannotFollowReloadsItOrWarns(t *testing.T) {
	for says, reshape := range map[string]func(*sqlserver.Source){
		"v has changed from int to real":    func(s *sqlserver.Source) { s.Columns[1].Base = "real" },
		"key has changed from (id) to (v)":  func(s *sqlserver.Source) { s.KeyColumns = s.Columns[1:] },
		"key has changed from (id) to (). ": func(s *sqlserver.Source) { s.KeyColumns = nil },
	} {
		for _, fromSnapshot := range []bool{true, false} {
			w := newWorld(t)
			w.selects([]string{"dbo.a"}, nil, nil)
			w.policy.StartFrom.Snapshot = fromSnapshot
			w.catchUp()
			w.reshape = func(s *sqlserver.Source) error { reshape(s); return nil }
			plan := w.open()
			require.Len(t, plan.Tables[0].Notes, 1)
			assert.Contains(t, plan.Tables[0].Notes[0].Detail, says)
			assert.Equal(t, !fromSnapshot, plan.Tables[0].Notes[0].Warning)
			assert.Equal(t, fromSnapshot, plan.State.Tables[0].Snapshot != nil)
			assert.Empty(t, w.open().Tables[0].Notes, "it is said once")
		}
	}
}

func TestFormat1EntryIsReloadedOnlyIfItGainsAKey(t *testing.T) {
	for _, gains := range []bool{false, true} {
		w := newWorld(t)
		w.policy.StartFrom.Snapshot = true
		w.catchUp()
		for i := range w.state.Tables {
			w.state.Tables[i].Columns, w.state.Tables[i].Key = []checkpoint.Column{{ID: 1}, {ID: 2}}, nil
		}
		var reloaded []string
		if gains {
			w.reshape, reloaded = func(s *sqlserver.Source) error { s.KeyColumns = s.Columns[:1]; return nil }, []string{"heap"}
		}
		assert.Equal(t, reloaded, reloading(w.open().State))
	}
}

func TestNotesSayWhatMessagesWillLack(t *testing.T) {
	for says, reshape := range map[string]func(*sqlserver.Source){
		"messages lack total":    func(s *sqlserver.Source) { s.Computed = []string{"total"} },
		"messages have no key":   func(s *sqlserver.Source) { s.KeyColumns = nil },
		"lacks the columns more": func(s *sqlserver.Source) { s.Uncaptured = []string{"more"} },
		"it is partitioned":      func(s *sqlserver.Source) { s.Traits.Partitioned = true },
		"row-level security":     func(s *sqlserver.Source) { s.Traits.RowSecurity = true },
		"v are masked":           func(s *sqlserver.Source) { s.Traits.Masked = []string{"v"} },
		WaitingForCapture:        func(s *sqlserver.Source) { s.Start = fake.LSN(60) },
	} {
		w := newWorld(t)
		w.reshape = func(s *sqlserver.Source) error { reshape(s); return nil }
		notes := w.open().Tables[0].AllNotes(fake.LSN(50))
		require.Len(t, notes, 1, says)
		assert.Contains(t, notes[0].Detail, says)
	}
}
