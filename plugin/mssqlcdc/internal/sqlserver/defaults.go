package sqlserver

import (
	"context"
	"slices"
)

// fetchDefaults sets Defaults. The server gives NULL for each definition unless the login has VIEW DEFINITION.
func (c *Client) fetchDefaults(ctx context.Context, s *Source) error {
	if !s.options.Defaults {
		return nil
	}
	const text = `SELECT parent_column_id, definition FROM sys.default_constraints WHERE parent_object_id = @table AND definition IS NOT NULL;`
	return ask(ctx, c.readers, text, args(arg("table", s.TableID)), func(r *reply) error {
		s.Defaults = map[string]string{}
		for r.next() {
			id := field[int64](r, 0)
			if i := slices.IndexFunc(s.Columns, func(column Column) bool { return column.ID == id }); i >= 0 {
				s.Defaults[s.Columns[i].Name] = field[string](r, 1)
			}
		}
		return nil
	})
}
