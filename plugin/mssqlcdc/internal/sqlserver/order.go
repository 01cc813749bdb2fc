package sqlserver

import (
	"context"
	"database/sql/driver"
	"fmt"
	"strings"

	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/lsn"
)

// InsertsBeforeDelete reports whether, by seqval, the transaction at `at` inserts a key and later deletes it.
func (c *Client) InsertsBeforeDelete(ctx context.Context, s *Source, at lsn.LSN) (found bool, err error) {
	key := make([]string, len(s.KeyColumns))
	for i, column := range s.KeyColumns {
		key[i] = "c." + QuoteName(column.Name)
	}
	text := selectMaxLSN + fmt.Sprintf(`SELECT TOP (1) 1 FROM %s GROUP BY %s
HAVING MIN(CASE WHEN c.[__$operation] = 2 THEN c.[__$seqval] END) < MAX(CASE WHEN c.[__$operation] = 1 THEN c.[__$seqval] END);
`, s.wantedRows(), strings.Join(key, ", "))
	err = ask(ctx, c.control, text+s.statements().after, s.args(lsn.Before(at), at), func(r *reply) error {
		if err := r.reaches(at); err != nil {
			return err
		}
		r.needSet()
		found = r.next()
		r.needSet()
		return s.readAfter(r, lsn.Before(at))
	})
	return found, s.named(err)
}

// SurvivingKeys visits the rows that the transaction at `at` touched and left
// in place. The values are laid out as in Row.Values, with only the key filled.
func (c *Client) SurvivingKeys(ctx context.Context, s *Source, at lsn.LSN, visit func([]driver.Value) error) error {
	var key []string
	for _, column := range s.KeyColumns {
		key = append(key, column.expressions()...)
	}
	text := selectMaxLSN + fmt.Sprintf("SELECT %s FROM %s;\n",
		strings.Join(key, ", "), s.narrow(s.netFunction()+"(@from, @to, N'all') AS c WHERE c.[__$operation] <> 1", true))
	values := make([]driver.Value, s.width())
	return s.named(ask(ctx, c.readers, text+s.statements().after, s.args(lsn.Before(at), at), func(r *reply) error {
		if err := r.reaches(at); err != nil {
			return err
		}
		r.needSet()
		r.need(len(r.values) == len(key))
		for r.next() {
			rest := r.values
			for _, column := range s.KeyColumns {
				rest = rest[copy(values[column.Index:column.Index+len(column.expressions())], rest):]
			}
			s.completeValues(values)
			if err := visit(values); err != nil {
				return err
			}
		}
		r.needSet()
		return s.readAfter(r, lsn.Before(at))
	}))
}
