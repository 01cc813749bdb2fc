package sqlserver

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestOnlyNewColumnsCountAsAdded(t *testing.T) {
	for statement, want := range map[string][]string{
		"ALTER TABLE t ADD c int": {"c"},
		"alter table [add].[a,b] add [x]]y] decimal(9, ssn), \"q\"\"\" char(1) DEFAULT ',ssn', /* , ssn */ è int -- , ssn": {"x]y", `q"`, "è"},
		"ALTER TABLE t ADD CONSTRAINT d DEFAULT '' FOR ssn":                                                                {"CONSTRAINT"},
		"ALTER TABLE t ADD CONSTRAINT u UNIQUE (id, ssn)":                                                                  {"CONSTRAINT"},
		"ALTER TABLE t ALTER COLUMN ssn ADD MASKED WITH (FUNCTION = 'email()')":                                            {"MASKED"},
		"ALTER TABLE t ALTER COLUMN ssn char(12)":                                                                          nil,
		"ALTER TABLE t ADD c int ALTER TABLE t DROP COLUMN a, ssn":                                                         {"c"},
	} {
		assert.Equal(t, want, addedNames(statement), statement)
	}
}

func TestEachInstanceGetsAFreeNameOfLegalLength(t *testing.T) {
	long := strings.Repeat("😀", 49)
	instances := []Instance{
		{TableID: 1, Table: "t", Name: "dbo_t"},
		{TableID: 2, Table: "t_2", Name: "DBO_T_2"},
		{TableID: 3, Table: "u", Name: "dbo_u"},
		{TableID: 3, Table: "u", Name: "dbo_u_2"},
		{TableID: 4, Table: "a", Name: long + "a"},
		{TableID: 5, Table: "b", Name: long + "b"},
	}
	planSuccessors(instances)
	var names, siblings []string
	for _, instance := range instances {
		names, siblings = append(names, instance.freeName), append(siblings, instance.Sibling)
	}
	assert.Equal(t, []string{"dbo_t_3", "DBO_T_2_2", "dbo_u_3", "dbo_u_4", long + "_2", long + "_3"}, names)
	assert.Equal(t, []string{"", "", "dbo_u_2", "dbo_u", "", ""}, siblings)
}
