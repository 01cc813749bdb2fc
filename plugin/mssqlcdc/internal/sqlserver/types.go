package sqlserver

import (
	"fmt"
	"strings"

	mssql "github.com/microsoft/go-mssqldb"

	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/change"
)

// The longest values that are not (max).
const (
	maxShortBytes = 8000
	maxShortRunes = 4000
)

// wireType returns the type that the server announces for column i of a result set.
func wireType(rows *mssql.Rows, i int) change.Type {
	t := change.Type{Base: strings.ToLower(rows.ColumnTypeDatabaseTypeName(i))}
	switch {
	case t.HasLength():
		length, _ := rows.ColumnTypeLength(i)
		t.Length = int(length)
		if length > maxShortBytes {
			t.Length = change.Max
		}
	case t.HasScale():
		precision, scale, _ := rows.ColumnTypePrecisionScale(i)
		t.Scale = int(scale)
		if t.Kind() == change.KindDecimal {
			t.Precision = int(precision)
		}
	}
	return t
}

// storedType returns the column's real type. The server announces as nvarchar or varchar(max) what our driver
// has not asked to get as it is stored: UTF-8 text, json and vector. Otherwise the wire is believed, since it has
// the change table's type, and the catalog may be ahead of that.
func storedType(wire, catalog change.Type, mayBeUTF8 bool) change.Type {
	switch {
	case wire.Kind() != change.KindText, wire.IsLegacyLOB():
	case catalog.Kind() == change.KindJSON, catalog.Kind() == change.KindVector:
		return change.Type{Base: catalog.Base}
	case mayBeUTF8 && catalog.HasCodePage() && catalog.HasLength() && !wire.HasCodePage():
		return catalog
	}
	return wire
}

// selection is the way in which a column's values are selected.
type selection uint8

const (
	// asIs leaves the decoding to the driver.
	asIs selection = iota
	// asText has the server convert. It knows every code page; the driver guesses at some.
	asText
	// asMaskedText selects the bare column, since any expression would turn aXXX@XXXX.com into the default mask, xxxx.
	asMaskedText
	asSplitText
	asSplitBinary
	asPath
	asWellKnownText
	asVariant
	asMaskedVariant
)

// chooseSelection needs the column's types to be set.
func (c Column) chooseSelection(live liveColumn) selection {
	// A split value is cast to bytes, which garbles a mask and which json and vector refuse.
	// So the catalog must confirm the type, and it has forgotten a dropped column.
	split := c.wire.Length == change.Max && live.stored.Length == change.Max && live.mask == noMask
	switch c.Kind() {
	case change.KindText:
		switch {
		case live.mask == hidingMask:
			return asMaskedText
		case split:
			return asSplitText
		case c.wire.HasCodePage():
			return asText
		}
	case change.KindJSON, change.KindVector:
		return asText
	case change.KindBinary:
		if split {
			return asSplitBinary
		}
	case change.KindHierarchyID:
		return asPath
	case change.KindSpatial:
		return asWellKnownText
	case change.KindVariant:
		if live.mask == hidingMask {
			return asMaskedVariant
		}
		return asVariant
	}
	return asIs
}

// expressions returns what to select for the column.
func (c Column) expressions() []string {
	list := c.expressionsOf("c")
	if c.selection == asSplitText || c.selection == asSplitBinary {
		// The driver reads an image into a buffer of its size. For a (max) type it takes three times that.
		list[1] = "CAST(" + list[1] + " AS image)"
	}
	return list
}

func (c Column) expressionsOf(alias string) []string {
	name := alias + "." + QuoteName(c.Name)
	switch c.selection {
	case asText:
		if c.wire.Length > 0 && c.wire.Length <= maxShortRunes {
			return []string{fmt.Sprintf("CAST(%s AS nvarchar(%d))", name, c.wire.Length)}
		}
		return []string{"CAST(" + name + " AS nvarchar(max))"}
	case asSplitText, asSplitBinary:
		return c.shortAndLong(name)
	case asPath:
		return []string{name + ".ToString()"}
	case asWellKnownText:
		return []string{fmt.Sprintf("N'SRID=' + CAST(%[1]s.STSrid AS nvarchar(12)) + N';' + %[1]s.AsTextZM()", name)}
	case asVariant:
		// The driver hands over decimals, GUIDs and binaries alike as bytes. Text with a code page comes in a column of its own.
		base := "CAST(SQL_VARIANT_PROPERTY(" + name + ", 'BaseType') AS nvarchar(128))"
		return []string{
			fmt.Sprintf("CASE WHEN %s NOT IN (N'char', N'varchar') THEN %s END", base, name),
			base,
			"CAST(SQL_VARIANT_PROPERTY(" + name + ", 'Scale') AS int)",
			fmt.Sprintf("CASE WHEN %s IN (N'char', N'varchar') THEN CAST(%s AS nvarchar(max)) END", base, name),
		}
	case asMaskedVariant:
		// The name of the base type would be masked too.
		return []string{"CAST(" + name + " AS nvarchar(4000))", "N'nvarchar'", "0"}
	}
	return []string{name}
}
