package checkpoint

import (
	"bytes"
	"crypto/sha256"
	"fmt"
	"testing"
	"time"
	"unicode/utf8"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/change"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/lsn"
)

// manyTables have names, ids, times and columns that follow no pattern.
func manyTables(count int) State {
	state := State{Database: "shop"}
	for i := range count {
		noise := sha256.Sum256(fmt.Append(nil, i))
		name := fmt.Sprintf("Orders_%x", noise[:5])
		created := time.Date(2027, 1, 2, 9, 0, 0, 0, time.UTC).Add(time.Duration(i)*time.Second + time.Duration(noise[5])*3*time.Millisecond)
		table := Table{
			Identity: Identity{Schema: "dbo", Name: name, ObjectID: int64(i) * 16_000_057 % (1 << 31), Instance: "dbo_" + name, Created: created.Format(time.RFC3339Nano)},
			Mark:     Mark{Position: lsn.After(lsn.LSN{3: 1})}, Path: "change_table", Key: []string{"id"}, Origin: lsn.LSN{6: byte(i >> 8), 7: byte(i), 9: noise[6]},
		}
		for id, kind := range noise[8 : 12+noise[7]%16] {
			table.Columns = append(table.Columns, Column{ID: int64(id + 1), Type: ColumnType{Type: change.Type{Base: "varchar", Length: 1 + int(kind%16)}}})
		}
		state.Tables = append(state.Tables, table)
	}
	return state
}

func TestTenThousandTablesFitAMegabyteOfText(t *testing.T) {
	cache, state := newCache(), manyTables(10_000)
	store := NewStore(cache, "state", "key")
	require.NoError(t, store.Save(t.Context(), state))
	assert.Less(t, len(cache.values["key"]), 800_000)
	assert.True(t, utf8.Valid(cache.values["key"]))
	assert.Equal(t, state, load(t, cache))
	assert.Greater(t, store.rest(), time.Second)

	require.NoError(t, store.Save(t.Context(), manyTables(3)))
	assert.Less(t, store.rest(), saveGap)
}

func TestDamageInsidePackedTablesIsFound(t *testing.T) {
	raw, err := manyTables(mostPlainTables + 1).marshal(1)
	require.NoError(t, err)
	const field, header = `"tables_gzip":"`, 16
	start := bytes.Index(raw, []byte(field)) + len(field)
	require.Greater(t, start, len(field))
	for at := start + header; at < start+500; at += 7 {
		damaged := bytes.Clone(raw)
		damaged[at] = map[bool]byte{true: 'B', false: 'A'}[raw[at] == 'A']
		_, _, err := unmarshal(damaged)
		require.Error(t, err, at)
	}
}
