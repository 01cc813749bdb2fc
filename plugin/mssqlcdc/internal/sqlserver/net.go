package sqlserver

import (
	"context"
	"fmt"
	"strings"

	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/change"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/lsn"
)

// ReadNet visits the net changes from `from` to `to`, in the order of each key's
// last change. Its rows count only if it returns nil, as with Read.
//
// A net result leaves out keys that a consumer may hold, and they would stay as
// ghosts. So deletes come first for a key that was replaced by one which only the
// server takes for the same, as 'a' by 'A', and, if ghosts is set, for a key that came and went.
func (c *Client) ReadNet(ctx context.Context, s *Source, from, to lsn.LSN, ghosts bool, visit func(*Row) error) error {
	request := s.statements().whole
	if ghosts {
		request = s.statements().withGhosts
	}
	return c.read(ctx, s, request, lsn.Before(from), to, nil, visit)
}

func (s *Source) selectNet(ghosts bool) (selects []string) {
	const (
		times = " LEFT JOIN cdc.lsn_time_mapping AS m ON m.start_lsn = c.[__$start_lsn]"
		order = " ORDER BY c.[__$start_lsn], c.[__$operation]" + planAfresh + ";\n"
	)
	operation := "c.[__$operation]"
	var lacking []string
	if ghosts {
		lacking = append(lacking, "(c.[__$operation] = 1 AND n.[__$operation] IS NULL)")
	}
	if respelled := s.keysSpelledDifferently(); respelled != "" {
		lacking = append(lacking, "(c.[__$operation] IN (1, 3) AND ("+respelled+"))")
		// To a consumer the new spelling is a new key.
		operation = fmt.Sprintf("CASE WHEN c.[__$operation] = 4 AND EXISTS (SELECT 1 FROM %s AS n WHERE %s AND n.[__$operation] IN (1, 3) AND (%s)) "+
			"THEN 2 ELSE c.[__$operation] END", s.allChanges(), s.keysEqual(), respelled)
	}
	if len(lacking) > 0 {
		selects = append(selects, fmt.Sprintf("SELECT %s FROM %s LEFT JOIN %s(@from, @to, N'all') AS n ON %s%s WHERE %s%s",
			s.selectList("c.[__$start_lsn]", "c.[__$seqval]", "c.[__$operation]", "NULL", "m.tran_end_time"),
			s.changeRows(), s.netFunction(), s.keysEqual(), times, strings.Join(lacking, " OR "), order))
	}
	return append(selects, fmt.Sprintf("SELECT %s FROM %s%s%s",
		s.selectList("c.[__$start_lsn]", "NULL", operation, "c.[__$update_mask]", "m.tran_end_time"), s.rangeRows(), times, order))
}

// keysEqual compares the keys of the rows c and n as the server does.
func (s *Source) keysEqual() string {
	conditions := make([]string, len(s.Instance.Key))
	for i, name := range s.Instance.Key {
		conditions[i] = fmt.Sprintf("n.%[1]s = c.%[1]s", QuoteName(name))
	}
	return strings.Join(conditions, " AND ")
}

// comparesLoosely reports whether values can be equal without being the same: by case, accent, padding or offset.
func (c Column) comparesLoosely() bool {
	kind := c.Kind()
	return kind == change.KindText || kind == change.KindDateTimeOffset || kind == change.KindBinary && !c.IsPadded()
}

// keysSpelledDifferently compares the equal keys of the rows c and n by their bytes. It is "" if those cannot differ.
func (s *Source) keysSpelledDifferently() string {
	var conditions []string
	for _, column := range s.KeyColumns {
		if column.comparesLoosely() {
			conditions = append(conditions, fmt.Sprintf(
				"CAST(n.%[1]s AS varbinary(8000)) <> CAST(c.%[1]s AS varbinary(8000)) OR DATALENGTH(n.%[1]s) <> DATALENGTH(c.%[1]s)", QuoteName(column.Name)))
		}
	}
	return strings.Join(conditions, " OR ")
}
