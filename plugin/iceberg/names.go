package iceberg

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"unicode"

	"github.com/redpanda-data/benthos/v4/public/service"

	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/iceberg/internal/catalog"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/internal/conf"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/change"
)

// longestName is well within what catalogs and file systems take.
const longestName = 120

var notPlain = regexp.MustCompile(`[^a-z0-9_]+`)

// plainName gives a name that every catalog takes as it is. If more than its case had to change, a hash keeps it apart from others.
func plainName(name string) string {
	lower := strings.ToLower(name)
	plain := strings.Trim(notPlain.ReplaceAllString(lower, "_"), "_")
	if plain == lower && len(plain) <= longestName {
		return plain
	}
	sum := sha256.Sum256([]byte(name))
	return strings.TrimLeft(fmt.Sprintf("%.100s_%x", plain, sum[:4]), "_")
}

// source names a source table.
type source struct {
	Database string `json:"database"`
	Schema   string `json:"schema"`
	Table    string `json:"table"`
}

func sourceOf(table *change.Table) source { return source{table.Database, table.Schema, table.Name} }

func (s source) String() string { return s.Database + "." + s.Schema + "." + s.Table }

// naming gives each source table one table, and each database one namespace. Receipts are found by looking through that.
type naming struct {
	// Each is nil for the default.
	namespace, table *service.InterpolatedString
	// templates has both as they are written.
	templates [2]string
}

var (
	errNamespaceVaries = errors.New(fieldNamespace + " may use only @database, as the input sets it")
	errTableVaries     = errors.New(fieldTable + " may use only @database, @database_schema and @table, as the input sets them")
)

func readNaming(fields *conf.Reader) naming {
	n := naming{templates: [2]string{fields.Trimmed(fieldNamespace), fields.Trimmed(fieldTable)}}
	parse := func(field, template string) *service.InterpolatedString {
		if template == "" {
			return nil
		}
		expression, err := service.NewInterpolatedString(template)
		fields.Check(err, field)
		return expression
	}
	n.namespace, n.table = parse(fieldNamespace, n.templates[0]), parse(fieldTable, n.templates[1])
	if fields.Err() == nil {
		sample := source{"shop", "dbo", "Orders"}
		message := service.NewMessage([]byte(`{"op":"insert","database":"shop","table":"dbo.Orders"}`))
		message.MetaSetMut(change.MetaOperation, string(change.Insert))
		message.MetaSetMut(change.MetaCommitTime, "2027-01-02T09:15:00.123Z")
		fields.Check(n.checkSteady(sample, message))
	}
	return n
}

// describing returns a copy of a message that has the source's names in its metadata, where it lacks them.
func describing(message *service.Message, from source) *service.Message {
	message = message.Copy()
	for key, name := range map[string]string{change.MetaDatabase: from.Database, change.MetaDatabaseSchema: from.Schema, change.MetaTable: from.Table} {
		if _, has := message.MetaGet(key); !has && name != "" {
			message.MetaSetMut(key, name)
		}
	}
	return message
}

func evaluate(expression *service.InterpolatedString, from source) (string, error) {
	return expression.TryString(describing(service.NewMessage(nil), from))
}

// checkSteady fails if a message would get another name than its table does.
func (n naming) checkSteady(from source, message *service.Message) error {
	varies := func(expression *service.InterpolatedString, known source) bool {
		if expression == nil {
			return false
		}
		// An expression that fails gives no text, and is reported when it is used.
		ofTable, _ := evaluate(expression, known)
		ofMessage, _ := expression.TryString(describing(message, from))
		return ofTable != ofMessage
	}
	switch {
	case varies(n.namespace, source{Database: from.Database}):
		return errNamespaceVaries
	case varies(n.table, from):
		return errTableVaries
	}
	return nil
}

func (n naming) namespaceFor(database string) (string, error) {
	if n.namespace == nil {
		return plainName(database), nil
	}
	name, err := evaluate(n.namespace, source{Database: database})
	if err != nil {
		return "", fmt.Errorf("%w: %w", errNamespaceVaries, err)
	}
	if slices.ContainsFunc(strings.Split(name, "."), isUnusable) {
		return "", fmt.Errorf("%s gives %q, and a name cannot be empty or hold a slash or a control character", fieldNamespace, name)
	}
	return name, nil
}

func (n naming) nameFor(from source) (name catalog.Name, err error) {
	if name.Namespace, err = n.namespaceFor(from.Database); err != nil {
		return name, err
	}
	if n.table == nil {
		name.Table = plainName(from.Schema + "_" + from.Table)
		return name, nil
	}
	if name.Table, err = evaluate(n.table, from); err != nil {
		return name, fmt.Errorf("%w: %w", errTableVaries, err)
	}
	if isUnusable(name.Table) {
		return name, fmt.Errorf("%s gives %q, and a name cannot be empty or only dots, or hold a slash or a control character", fieldTable, name.Table)
	}
	return name, nil
}

// isUnusable holds for a name that could lead a catalog out of its folder.
func isUnusable(name string) bool {
	return strings.Trim(name, ".") == "" || strings.ContainsAny(name, `/\`) || strings.ContainsFunc(name, unicode.IsControl)
}

// locationFor returns "" if the catalog is to choose.
func (s *settings) locationFor(name catalog.Name) string {
	if s.location == "" {
		return ""
	}
	return s.location + "/" + plainName(name.Namespace) + "/" + plainName(name.Table)
}
