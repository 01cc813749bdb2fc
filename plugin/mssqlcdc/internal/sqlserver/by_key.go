package sqlserver

import (
	"context"
	"database/sql/driver"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/change"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/lsn"
)

// mostKeyValues keeps a request well under the server's 2,100 parameters, and quick to compile.
const mostKeyValues = 500

// ReadKeys is ReadRange for the rows with some keys, each the JSON object that an envelope has as its "key".
// The server compares them, so 'a' can give the row of 'A', and a row can come twice.
func (c *Client) ReadKeys(ctx context.Context, s *Source, keys []string, reached lsn.LSN, visit func([]driver.Value) error) error {
	names, equal := make([]string, len(s.KeyColumns)), make([]string, len(s.KeyColumns))
	for i, column := range s.KeyColumns {
		names[i] = fmt.Sprintf("[__$key%d]", i)
		equal[i] = "c." + QuoteName(column.Name) + " = k." + names[i]
	}
	for some := range slices.Chunk(keys, max(1, mostKeyValues/len(names))) {
		read := tableRead{pool: c.readers, settings: giveWay, reached: reached}
		tuples := make([]string, len(some))
		for i, key := range some {
			texts, err := s.keyTexts(key)
			if err != nil {
				return s.named(err)
			}
			casts := make([]string, len(texts))
			for j, column := range s.KeyColumns {
				name := fmt.Sprint("k", len(read.values))
				casts[j], read.values = column.keyValue("@"+name), append(read.values, column.keyArg(name, texts[j]))
			}
			tuples[i] = "(" + strings.Join(casts, ", ") + ")"
		}
		read.rows = fmt.Sprintf("(VALUES %s) AS k (%s) JOIN %s ON %s",
			strings.Join(tuples, ", "), strings.Join(names, ", "), s.rangeRows(), strings.Join(equal, " AND "))
		read.rows = s.narrow(read.rows, false)
		if err := s.readTable(ctx, read, visit); err != nil {
			return s.named(err)
		}
	}
	return nil
}

// ErrNotAKey tells that some text is not a key of the table as it is now.
var ErrNotAKey = errors.New("a key does not fit the table's key columns")

// keyTexts returns each column's value in the form of keyText.
func (s *Source) keyTexts(key string) ([]string, error) {
	var fields map[string]json.RawMessage
	if err := json.Unmarshal([]byte(key), &fields); err != nil || len(fields) != len(s.KeyColumns) {
		return nil, ErrNotAKey
	}
	texts := make([]string, len(s.KeyColumns))
	for i, column := range s.KeyColumns {
		value, err := change.ParseValue(string(fields[column.Name]))
		raw, isBase64 := value.Bytes()
		switch {
		case err != nil, !value.IsSet(), column.isBinary() && !isBase64:
			return nil, ErrNotAKey
		case column.isBinary():
			texts[i] = hex.EncodeToString(raw)
		default:
			texts[i] = value.String() // the server reads true and false as bits, too
		}
	}
	return texts, nil
}

// Refused reports whether the server has raised an error for a statement that waiting will not mend.
func Refused(err error) bool {
	_, refused := errors.AsType[statementError](err)
	return refused
}
