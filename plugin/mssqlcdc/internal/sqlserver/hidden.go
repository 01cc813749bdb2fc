package sqlserver

import "context"

// CountHidden returns how many more rows the server counts for a table than the login can see. It takes a scan.
// NOLOCK has the scan count what is not committed yet, as the server's own figure does.
func (c *Client) CountHidden(ctx context.Context, s *Source) (hidden int64, err error) {
	const total = "SELECT SUM(p.[rows]) FROM sys.partitions AS p WHERE p.object_id = @table AND p.index_id IN (0, 1);\n"
	text := total + "SELECT COUNT_BIG(*) FROM " + s.QuotedTable() + " WITH (NOLOCK);\n" + total
	err = ask(ctx, c.side.scanning(s), text, args(arg("table", s.TableID)), func(r *reply) error {
		var counts [3]int64
		for i := range counts {
			if i > 0 {
				r.needSet()
			}
			r.needRow()
			counts[i] = field[int64](r, 0)
		}
		hidden = min(counts[0], counts[2]) - counts[1]
		return nil
	})
	return hidden, s.named(err)
}
