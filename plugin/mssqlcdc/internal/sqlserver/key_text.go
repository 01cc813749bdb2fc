package sqlserver

import (
	"database/sql/driver"
	"encoding/hex"
	"fmt"
	"regexp"
	"strconv"
	"time"

	mssql "github.com/microsoft/go-mssqldb"

	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/change"
)

// Key values travel through the checkpoint as text, and back to the server as
// parameters that are cast to the column's own type. With any other type the
// server would convert the column instead, and lose the seek or the order.

// keyLayout is read alike under every language and date format setting.
func (c Column) keyLayout() string {
	switch kind := c.Kind(); {
	case kind == change.KindDate:
		return time.DateOnly
	case kind == change.KindTime:
		return "15:04:05.0000000"
	case kind == change.KindDateTimeOffset:
		return "2006-01-02T15:04:05.0000000-07:00"
	case c.HasScale():
		return "2006-01-02T15:04:05.0000000"
	case c.FractionDigits() > 0:
		return "2006-01-02T15:04:05.000" // datetime refuses more digits
	}
	return "2006-01-02T15:04:05"
}

// keyExpression selects a value for keyText. A hierarchyid is a path there, even if messages have its bytes.
func (c Column) keyExpression() string {
	if c.Kind() == change.KindHierarchyID {
		c.selection = asPath
	}
	return c.expressions()[0]
}

func (c Column) keyText(value driver.Value) (string, error) {
	switch v := value.(type) {
	case string:
		return v, nil
	case int64:
		return strconv.FormatInt(v, 10), nil
	case bool:
		if v {
			return "1", nil
		}
		return "0", nil
	case float64:
		return strconv.FormatFloat(v, 'e', -1, 64), nil
	case time.Time:
		return v.Format(c.keyLayout()), nil
	case []byte:
		if c.isBinary() {
			return hex.EncodeToString(v), nil
		}
		if c.Kind() == change.KindGUID {
			var id mssql.UniqueIdentifier
			err := id.Scan(v)
			return id.String(), err
		}
		if c.Kind() == change.KindDecimal {
			return string(v), nil
		}
	}
	return "", fmt.Errorf("the key column %s holds a %T", c.Name, value)
}

func (c Column) isBinary() bool { return c.Kind() == change.KindBinary }

func (c Column) keyArg(name, text string) driver.NamedValue {
	if raw, err := hex.DecodeString(text); c.isBinary() && err == nil {
		return arg(name, raw)
	}
	return arg(name, text)
}

// collationName is what COLLATE takes, which cannot be quoted.
var collationName = regexp.MustCompile(`^\w+$`)

// keyValue returns the expression for a parameter from keyArg.
func (c Column) keyValue(parameter string) string {
	if collationName.MatchString(c.Collation) {
		// The collation goes first, so that the cast uses the column's code page.
		parameter += " COLLATE " + c.Collation
	}
	return "CAST(" + parameter + " AS " + c.Declaration() + ")"
}
