package sqlserver

import (
	"cmp"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"unicode/utf16"
)

// This file writes the statements that we print for a person to run. Only manage.go sends any of them.

// Grant returns the statement that lets our user read an object.
func (db Database) Grant(object string) string {
	return fmt.Sprintf("GRANT SELECT ON %s TO %s;", object, QuoteName(db.User))
}

// GrantUnmask returns the statement that lifts every mask in the database for our user.
func (db Database) GrantUnmask() string { return "GRANT UNMASK TO " + QuoteName(db.User) + ";" }

// ChangeTableGrant returns the statement that opens the change-table path.
func (s *Source) ChangeTableGrant() string { return s.Database.Grant(s.changeTable()) }

// Drop returns the statement that removes the instance.
func (i Instance) Drop() string {
	return fmt.Sprintf("EXEC sys.sp_cdc_disable_table @source_schema = %s, @source_name = %s, @capture_instance = %s;",
		QuoteText(i.Schema), QuoteText(i.Table), QuoteText(i.Name))
}

// SecondInstance returns the statements that create an instance like this one, with the columns that were added since,
// and let our user read it in the same way.
func (s *Source) SecondInstance() string { return s.secondInstance(s.NetChanges, "") }

// SecondInstanceWithoutSwitches is SecondInstance for one that forbids partition switches.
func (s *Source) SecondInstanceWithoutSwitches() string {
	return s.secondInstance(s.NetChanges, withoutSwitches)
}

const withoutSwitches = ", @allow_partition_switch = 0"

func (s *Source) secondInstance(netChanges bool, moreArguments string) string {
	var statements []string
	if s.Sibling != "" {
		statements = append(statements, "/* A table can have only two instances, so this drops the other. Check that nothing reads it. */",
			Instance{Name: s.Sibling, Schema: s.Schema, Table: s.Table}.Drop())
	}

	statements = append(statements, "EXEC "+s.enableCall(netChanges, cmp.Or(s.instanceIndex(), s.keyIndex), moreArguments)+";")

	// The server hides an instance from a login that may not read each of its columns.
	if s.grantedByColumn && len(s.Uncaptured) > 0 {
		statements = append(statements, s.Database.Grant(s.QuotedTable()+" ("+quoteNames(s.Uncaptured)+")"))
	}
	if s.Path == ChangeTable {
		statements = append(statements, s.Database.Grant(Instance{Name: s.freeName}.changeTable()))
	}
	return strings.Join(statements, " ")
}

// enableCall returns the procedure and the arguments that create the successor. key may be nil.
func (s *Source) enableCall(netChanges bool, key *index, moreArguments string) string {
	role, net := "NULL", 0
	if s.Role != "" {
		role = QuoteText(s.Role)
	}
	if netChanges {
		net = 1
	}
	enable := fmt.Sprintf("sys.sp_cdc_enable_table @source_schema = %s, @source_name = %s, @capture_instance = %s, @role_name = %s, @supports_net_changes = %d",
		QuoteText(s.Schema), QuoteText(s.Table), QuoteText(s.freeName), role, net)
	if key != nil && !key.primary {
		enable += ", @index_name = " + QuoteText(key.name)
	}
	if s.filegroup != "" {
		enable += ", @filegroup_name = " + QuoteText(s.filegroup)
	}
	if columns, all := s.columnsToCapture(); !all {
		enable += ", @captured_column_list = " + QuoteText(quoteNames(columns))
	}
	return enable + moreArguments
}

// instanceIndex finds the instance's index by its columns, since it may have been renamed. Among several, its name decides.
func (s *Source) instanceIndex() (found *index) {
	for i, candidate := range s.indexes {
		sameColumns := slices.EqualFunc(candidate.columns, s.Instance.Key, func(id int64, name string) bool {
			return slices.ContainsFunc(s.shape.live, func(c liveColumn) bool { return c.id == id && c.name == name })
		})
		if candidate.unique && sameColumns && (found == nil || candidate.name == s.indexName) {
			found = &s.indexes[i]
		}
	}
	return found
}

// columnsToCapture omits the columns that this instance or exclude_columns leaves out, and tells whether there is none.
func (s *Source) columnsToCapture() (names []string, all bool) {
	all = true
	for _, column := range s.shape.live {
		recorded := slices.ContainsFunc(s.recorded, func(c capturedColumn) bool { return c.id == column.id })
		wanted := !slices.Contains(s.Excluded, column.name) && (recorded || column.id >= s.firstAdded)
		// Under key_columns a column of the instance's index may be excluded, and the instance still needs it. So may one of the row filter.
		needed := slices.Contains(s.Instance.Key, column.name) || slices.Contains(s.filterColumns, column.id)
		if wanted || recorded && needed {
			names = append(names, column.name)
		} else {
			all = false
		}
	}
	return names, all
}

// maxNameLength is the server's limit for a name, and maxInstanceName that for an instance's, in UTF-16 units.
const maxNameLength, maxInstanceName = 128, 100

// createKeyIndex returns the statement that makes the key unique.
func (s *Source) createKeyIndex() string {
	name := firstFreeName("UQ_"+s.Table+"_"+strings.Join(s.Key, "_"), maxNameLength, 1, func(name string) bool {
		return slices.ContainsFunc(s.indexes, func(i index) bool { return strings.EqualFold(i.name, name) })
	})
	return fmt.Sprintf("CREATE UNIQUE INDEX %s ON %s (%s);", QuoteName(name), s.QuotedTable(), quoteNames(s.Key))
}

var numberSuffix = regexp.MustCompile(`^(.*)_(\d{1,4})$`)

// planSuccessors gives each instance the name of its table's other one, and a free name for its successor.
func planSuccessors(instances []Instance) {
	taken, byTable := map[string]bool{}, map[int64][]string{}
	for _, instance := range instances {
		taken[strings.ToLower(instance.Name)] = true
		byTable[instance.TableID] = append(byTable[instance.TableID], instance.Name)
	}
	for i := range instances {
		instance := &instances[i]
		for _, name := range byTable[instance.TableID] {
			if name != instance.Name {
				instance.Sibling = name
			}
		}
		// dbo_t_2 is followed by dbo_t_3, unless the table itself is called t_2.
		stem, number := instance.Name, 1
		match := numberSuffix.FindStringSubmatch(instance.Name)
		if match != nil && !strings.HasSuffix(instance.Table, "_"+match[2]) {
			stem = match[1]
			number, _ = strconv.Atoi(match[2]) // four digits at most
		}
		instance.freeName = firstFreeName(stem, maxInstanceName, number+1, func(name string) bool { return taken[strings.ToLower(name)] })
		taken[strings.ToLower(instance.freeName)] = true
	}
}

func nameLength(name string) int { return len(utf16.Encode([]rune(name))) }

// firstFreeName counts up from stem_number, and shortens the stem to fit.
func firstFreeName(stem string, maxLength, number int, taken func(string) bool) string {
	for runes := []rune(stem); ; number++ {
		suffix := "_" + strconv.Itoa(number)
		for nameLength(string(runes))+len(suffix) > maxLength {
			runes = runes[:len(runes)-1]
		}
		if name := string(runes) + suffix; !taken(name) {
			return name
		}
	}
}

func quoteNames(names []string) string {
	quoted := make([]string, len(names))
	for i, name := range names {
		quoted[i] = QuoteName(name)
	}
	return strings.Join(quoted, ", ")
}
