package sqlserver

import "slices"

// Traits are the features of a table that hide data from CDC or from a snapshot.
type Traits struct {
	Partitioned bool
	// RowSecurity tells that an enabled policy filters the table. It is false also if the login may not see the policy.
	RowSecurity bool
	// Masked names the selected columns whose values the login gets masked.
	Masked []string
}

// Block predicates, of type 1, restrict only writers.
const selectRowSecurity = `SELECT COUNT(*) FROM sys.security_predicates AS f JOIN sys.security_policies AS p ON p.object_id = f.object_id
WHERE f.target_object_id = @table AND f.predicate_type = 0 AND p.is_enabled = 1;
`

func readRowSecurity(r *reply) bool {
	r.needRow()
	return field[int64](r, 0) > 0
}

func (s *Source) selectTraits() string {
	return selectRowSecurity + "SELECT COUNT(*), HAS_PERMS_BY_NAME(" + QuoteText(s.QuotedTable()) + `, 'OBJECT', 'SELECT')
FROM sys.partitions WHERE object_id = @table AND index_id IN (0, 1);
`
}

func (s *Source) readTraits(r *reply) {
	s.Traits.RowSecurity = readRowSecurity(r)
	r.needSet()
	r.needRow()
	s.Traits.Partitioned, s.grantedByColumn = field[int64](r, 0) > 1, field[int64](r, 1) != 1
}

// NotCaptured names the table's columns that CDC does not record, whether on purpose or not. It leaves out those that the config excludes.
func (s *Source) NotCaptured() (names []string) {
	for _, live := range s.shape.live {
		selected := slices.ContainsFunc(s.Columns, func(column Column) bool { return column.ID == live.id })
		if !selected && !slices.Contains(s.Excluded, live.name) {
			names = append(names, live.name)
		}
	}
	return names
}
