package manage

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/checkpoint"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/lsn"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/selector"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/sqlserver"
)

var (
	older = sqlserver.Instance{Name: "t", Sibling: "t_2", Schema: "dbo", Table: "t", Start: lsn.LSN{1}}
	newer = sqlserver.Instance{Name: "t_2", Sibling: "t", Schema: "dbo", Table: "t", Start: lsn.LSN{5}}
)

// switched is a table whose stored checkpoint has just reached the newer instance.
func switched() table {
	stored := checkpoint.Table{Identity: selector.IdentityOf(newer), Previous: selector.IdentityOf(older).InstanceID()}
	stored.Position = lsn.Before(newer.Start)
	return table{reads: newer, selected: []sqlserver.Instance{older, newer}, stored: stored}
}

func TestOlderInstanceIsDroppedOnlyOnceReadAndPassed(t *testing.T) {
	assert.Equal(t, step{drop: true}, decide(switched()))
	for name, alter := range map[string]func(*table){
		"the older is still being read":    func(t *table) { t.reads = older },
		"the switch is not stored":         func(t *table) { t.stored.Identity = selector.IdentityOf(older) },
		"the stored position is before it": func(t *table) { t.stored.Position = lsn.After(lsn.LSN{4}) },
		"nothing is stored":                func(t *table) { t.stored = checkpoint.Table{} },
		"a destination has gone back":      func(t *table) { t.stored.WentBack = "copy" },
		"the pipeline began at the newer":  func(t *table) { t.stored.Previous = checkpoint.InstanceID{} },
		"the config does not match it":     func(t *table) { t.selected = t.selected[1:] },
		"the older is a namesake":          func(t *table) { t.selected[0].Created = time.Unix(1, 0) },
		"the newer is a namesake":          func(t *table) { t.reads.Created = time.Unix(1, 0) },
	} {
		given := switched()
		alter(&given)
		assert.Zero(t, decide(given), name)
	}
}

func TestAddedColumnsNeedAFreeSlot(t *testing.T) {
	given := switched()
	given.added = []string{"note"}
	assert.Equal(t, step{drop: true}, decide(given), "the slot is freed first")

	given.selected = given.selected[1:]
	assert.Regexp(t, "columns note .* has not read t,.*sp_cdc_disable_table", decide(given).obstacle)

	given.reads.Sibling = ""
	assert.Equal(t, step{create: true}, decide(given))

	given.madeForThese = true
	assert.Contains(t, decide(given).obstacle, "t_2 was made for them and still lacks them")

	given.added = nil
	assert.Zero(t, decide(given))
}

func TestSecondInstanceWithoutAStartIsWaitedFor(t *testing.T) {
	unstarted := newer
	unstarted.Start = lsn.LSN{}
	stored := checkpoint.Table{Identity: selector.IdentityOf(older), Mark: checkpoint.Mark{Position: lsn.After(lsn.LSN{9})}}
	assert.Zero(t, decide(table{reads: older, selected: []sqlserver.Instance{older, unstarted}, added: []string{"note"}, stored: stored}))
}
