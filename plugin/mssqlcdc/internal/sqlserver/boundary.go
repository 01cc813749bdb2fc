package sqlserver

import (
	"context"
	"database/sql/driver"
	"fmt"
	"slices"
	"strings"

	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/keyrange"
)

// Boundary returns the value that the range's bounded column has after `skip`
// rows, counted from its low or high end. found is false if it has no more rows than that.
func (c *Client) Boundary(ctx context.Context, s *Source, within *keyrange.Range, skip int, fromHigh bool) (value string, found bool, err error) {
	search := boundarySearch{client: c, source: s, column: s.KeyColumns[within.Column()], skip: skip, fromHigh: fromHigh}
	if s.sortsToOrder(within.Column()) {
		value, found, err = search.byPartition(ctx, *within)
	} else {
		rows, values := s.keyRows(within)
		value, found, err = search.among(ctx, rows, values)
	}
	return value, found, s.named(err)
}

// partitioning is how the index that a snapshot seeks in is divided. The zero value is for one that is not.
type partitioning struct {
	indexID  int64
	function string
	column   Column
}

const selectPartitioning = `SELECT i.index_id, f.name, k.column_id FROM sys.indexes AS i
JOIN sys.partition_schemes AS s ON s.data_space_id = i.data_space_id JOIN sys.partition_functions AS f ON f.function_id = s.function_id
JOIN sys.index_columns AS k ON k.object_id = i.object_id AND k.index_id = i.index_id
WHERE i.object_id = @table AND k.object_id = @table AND k.partition_ordinal = 1;
`

func (c *Client) fetchPartitioning(ctx context.Context, s *Source) error {
	seek := s.seekIndex()
	if seek == nil {
		return nil
	}
	return ask(ctx, c.readers, selectPartitioning, args(arg("table", s.TableID)), func(r *reply) error {
		for r.next() {
			// The login may lack the right to name a column that is not captured.
			i := slices.IndexFunc(s.Columns, func(column Column) bool { return column.ID == field[int64](r, 2) })
			if i >= 0 && field[int64](r, 0) == seek.id {
				s.partitioning = partitioning{indexID: seek.id, function: field[string](r, 1), column: s.Columns[i]}
			}
		}
		return nil
	})
}

// sortsToOrder reports whether the server would sort a whole range to order it by a key column. With the key (id, day),
// partitioned by day, only each partition is in the order of id (KB2965553).
func (s *Source) sortsToOrder(column int) bool {
	return s.partitioning.function != "" && !slices.Contains(s.KeyColumns[:column+1], s.partitioning.column)
}

type boundarySearch struct {
	client   *Client
	source   *Source
	column   Column
	skip     int
	fromHigh bool
}

func (b boundarySearch) order() string {
	if b.fromHigh {
		return " ORDER BY c." + QuoteName(b.column.Name) + " DESC"
	}
	return " ORDER BY c." + QuoteName(b.column.Name) + " ASC"
}

// among finds the boundary among the rows of a FROM clause.
func (b boundarySearch) among(ctx context.Context, rows string, values []driver.NamedValue) (value string, found bool, err error) {
	text := "SELECT " + b.column.keyExpression() + " FROM " + rows + b.order() + " OFFSET @skip ROWS FETCH NEXT 1 ROWS ONLY;"
	err = askOrGiveWay(ctx, b.client.side, text, append(values, arg("skip", int64(b.skip))), func(r *reply) (err error) {
		switch found = r.next(); {
		case !found:
		case r.values[0] == nil:
			err = b.source.nullInKey(b.column.Name)
		default:
			value, err = b.column.keyText(r.values[0])
		}
		return err
	})
	return value, found, err
}

// partitionGrowth is how many times more partitions each round of byPartition takes in.
const partitionGrowth = 4

// byPartition seeks in the partitions that start first: in one, then in 4, then in 16. The boundary among some partitions
// limits the search among more, and it ends when no other has a row within that limit. So if ids rise with the day, one
// partition is read, and if they are spread evenly, a few chunks' worth in each round; never a chunk from every partition.
//
// The numbers of partitions are not kept, so a SPLIT or MERGE meanwhile can only make a chunk's size inexact.
func (b boundarySearch) byPartition(ctx context.Context, within keyrange.Range) (value string, found bool, err error) {
	for searched, next := int64(0), int64(1); ; searched, next = next, next*partitionGrowth {
		occupied, err := b.countOccupied(ctx, &within)
		if err != nil || occupied <= searched {
			return value, found, err
		}
		firstRows, values := b.eachPartition(&within, "1")
		chunks, _ := b.eachPartition(&within, "@skip + 1")
		rows := fmt.Sprintf("(SELECT TOP (@partitions) p.partition_number FROM %s%s) AS p %s", b.allPartitions(firstRows), b.order(), chunks)
		nearer, narrowed, err := b.among(ctx, rows, append(values, arg("partitions", next)))
		switch {
		case err != nil:
			return "", false, err
		case !narrowed:
		case b.fromHigh:
			value, found, within.From, within.After = nearer, true, nil, &nearer
		default:
			value, found, within.Below = nearer, true, &nearer
		}
	}
}

// countOccupied counts the partitions that have a row in the range.
func (b boundarySearch) countOccupied(ctx context.Context, within *keyrange.Range) (count int64, err error) {
	firstRows, values := b.eachPartition(within, "1")
	err = askOrGiveWay(ctx, b.client.side, "SELECT COUNT(*) FROM "+b.allPartitions(firstRows)+";", values, func(r *reply) error {
		r.needRow()
		count = field[int64](r, 0)
		return nil
	})
	return count, err
}

// eachPartition returns an APPLY clause for the range's first rows in the partition p, and its parameters.
func (b boundarySearch) eachPartition(within *keyrange.Range, top string) (string, []driver.NamedValue) {
	s := b.source
	conditions, values := s.keyConditions(within)
	inPartition := fmt.Sprintf("$PARTITION.%s(c.%s) = p.partition_number", QuoteName(s.partitioning.function), QuoteName(s.partitioning.column.Name))
	return fmt.Sprintf("CROSS APPLY (SELECT TOP (%s) c.%s FROM %s WHERE %s%s) AS c",
			top, QuoteName(b.column.Name), s.rangeRows(), strings.Join(append(conditions, inPartition), " AND "), b.order()),
		append(values, arg("table", s.TableID), arg("index", s.partitioning.indexID))
}

func (boundarySearch) allPartitions(apply string) string {
	return "sys.partitions AS p " + apply + " WHERE p.object_id = @table AND p.index_id = @index"
}
