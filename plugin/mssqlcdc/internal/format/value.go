package format

import (
	"bytes"
	"database/sql/driver"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/change"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/sqlserver"
)

// valueEncoder appends values[0], which is not NULL, as JSON. Only sql_variant looks further.
type valueEncoder func(dst []byte, values []driver.Value) ([]byte, error)

var errTooLarge = errors.New("value too large")

// encoderFor returns nil for a type that has no JSON form.
func encoderFor(t change.Type, options Options) valueEncoder {
	if options.Stream.Format == change.Debezium {
		if encoder := debeziumEncoder(t, options); encoder != nil {
			return encoder
		}
	}
	switch t.Base {
	case "bit":
		return typed(strconv.AppendBool)
	case "tinyint", "smallint", "int", "bigint":
		return typed(func(dst []byte, n int64) []byte { return strconv.AppendInt(dst, n, 10) })
	case "decimal", "numeric", "money", "smallmoney":
		return typed(appendQuoted)
	case "real":
		return typed(func(dst []byte, f float64) []byte { return appendFloat(dst, f, 32) })
	case "float":
		return typed(func(dst []byte, f float64) []byte { return appendFloat(dst, f, 64) })
	case "date":
		return typed(func(dst []byte, v time.Time) []byte { return append(appendDate(append(dst, '"'), v), '"') })
	case "time":
		return typed(func(dst []byte, v time.Time) []byte { return append(appendClock(append(dst, '"'), v, t.Scale), '"') })
	case "smalldatetime":
		return dateTimeEncoder(0)
	case "datetime":
		return dateTimeEncoder(3)
	case "datetime2":
		return dateTimeEncoder(t.Scale)
	case "datetimeoffset":
		return typed(func(dst []byte, v time.Time) []byte {
			return append(appendOffset(appendDateTime(append(dst, '"'), v, t.Scale), v), '"')
		})
	case "char", "varchar", "text", "nchar", "nvarchar", "ntext", "xml", "hierarchyid", "geography", "geometry":
		return limited(appendString, options.MaxValueBytes)
	case "binary", "varbinary", "image":
		return limited(appendBase64, options.MaxValueBytes)
	case "uniqueidentifier":
		return guidEncoder(false)
	case "sql_variant":
		return variantEncoder(options)
	}
	return nil
}

// typed fails on another Go type, which arrives when a column is altered under a running read.
func typed[T any](appendValue func([]byte, T) []byte) valueEncoder {
	return func(dst []byte, values []driver.Value) ([]byte, error) {
		value, ok := values[0].(T)
		if !ok {
			return dst, sqlserver.ErrSchemaChanged
		}
		return appendValue(dst, value), nil
	}
}

func limited[T string | []byte](appendValue func([]byte, T) []byte, maxBytes int) valueEncoder {
	return func(dst []byte, values []driver.Value) ([]byte, error) {
		switch value, ok := values[0].(T); {
		case !ok:
			return dst, sqlserver.ErrSchemaChanged
		case len(value) > maxBytes:
			return dst, errTooLarge
		default:
			return appendValue(dst, value), nil
		}
	}
}

func dateTimeEncoder(scale int) valueEncoder {
	return typed(func(dst []byte, v time.Time) []byte { return append(appendDateTime(append(dst, '"'), v, scale), '"') })
}

func guidEncoder(upperCase bool) valueEncoder {
	return func(dst []byte, values []driver.Value) ([]byte, error) {
		raw, _ := values[0].([]byte)
		if len(raw) != 16 {
			return dst, sqlserver.ErrSchemaChanged
		}
		start := len(dst)
		if dst = appendGUID(dst, raw); upperCase {
			copy(dst[start:], bytes.ToUpper(dst[start:]))
		}
		return dst, nil
	}
}

// variantEncoder chooses by row, from the base type's name and scale that follow the value.
func variantEncoder(options Options) valueEncoder {
	return func(dst []byte, values []driver.Value) ([]byte, error) {
		base, _ := values[1].(string)
		scale, _ := values[2].(int64)
		encoder := encoderFor(change.Type{Base: base, Scale: int(scale)}, options)
		if encoder == nil {
			return dst, fmt.Errorf("a sql_variant holds the unknown type %q", base)
		}
		// Here the driver decodes the code page, and passes on the bytes of one that it does not know.
		if text, ok := values[0].(string); ok {
			values = []driver.Value{strings.ToValidUTF8(text, "\uFFFD")}
		}
		return encoder(dst, values)
	}
}
