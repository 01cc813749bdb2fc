package harness

import (
	"encoding/json"
	"fmt"

	"github.com/stretchr/testify/require"
)

// Rows reads tables as a Replica should hold them. Each has the key `id`, and only integers and text.
func (s *Server) Rows(tables ...string) Replica {
	s.t.Helper()
	replica := Replica{}
	for _, table := range tables {
		s.readInto(replica, table)
	}
	return replica
}

func (s *Server) readInto(replica Replica, table string) {
	rows, err := s.Admin.Query("SELECT * FROM dbo." + Quote(table))
	require.NoError(s.t, err)
	defer rows.Close()
	names, err := rows.Columns()
	require.NoError(s.t, err)
	values := make([]any, len(names))
	for rows.Next() {
		for i := range values {
			values[i] = new(any)
		}
		require.NoError(s.t, rows.Scan(values...))
		row := Row{}
		for i, name := range names {
			text, err := json.Marshal(values[i])
			require.NoError(s.t, err)
			row[name] = string(text)
		}
		replica[fmt.Sprintf(`dbo.%s{"id":%s}`, table, row["id"])] = row
	}
	require.NoError(s.t, rows.Err())
}
