package e2e

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/benthosmssqlcdc/benthos-mssql-cdc/tests/harness"
)

func TestRowsThatAreReadOneAtATimeArriveWhole(t *testing.T) {
	harness.OnBothPaths(t, func(t *testing.T, path harness.Path) {
		s := serverWith(t, path)
		s.Table(path, "t", idAndValue+", body nvarchar(max)")
		body := strings.Repeat("日本語", 1<<20) + " città 😀" // 9 MB as UTF-8
		body += strings.Repeat("x", 2<<20)                // and over 8 MB as UTF-16 too
		require.NoError(t, s.BulkInsert(s.Database, "dbo.t", 2, 2, func(i int) []any { return []any{i, "a", body} }))
		s.Commit("UPDATE t SET v = 'b' WHERE id = 0")

		for name, run := range map[string]struct {
			given settings
			want  []string
		}{
			"changes":  {nil, []string{"insert 0", "insert 1", "update 0"}},
			"filtered": {settings{"row_filters": settings{"dbo.t": "v = 'b'"}}, []string{"insert 0"}},
			"snapshot": {fromSnapshot, []string{"read 0", "read 1", "snapshot_end"}},
		} {
			messages := s.Pipeline(run.given).Drain()
			require.Equal(t, run.want, harness.Briefs(messages), name)
			for i, message := range messages {
				if run.want[i] != "snapshot_end" {
					assert.Contains(t, string(message.After), `"body":"`+body+`"`, name)
				}
			}
		}
	})
}
