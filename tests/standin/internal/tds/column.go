package tds

import (
	"math"

	"github.com/benthosmssqlcdc/benthos-mssql-cdc/tests/standin/internal/sqltype"
)

// The type numbers that sqltype does not know from sql_variant.
const (
	idNull     = 0x1F
	idImage    = 0x22
	idText     = 0x23
	idInteger  = 0x26
	idVariant  = 0x62
	idNText    = 0x63
	idBit      = 0x68
	idFloat    = 0x6D
	idMoney    = 0x6E
	idDateTime = 0x6F
	idUDT      = 0xF0
	idXML      = 0xF1
)

// Column describes a column of a result.
type Column struct {
	Name    string
	Type    sqltype.Type
	NotNull bool
}

// framing is how a value's length goes on the wire.
type framing uint8

const (
	unframed framing = iota
	byteLength
	shortLength
	longLength
	textPointer
	chunked
)

var (
	nullableIDs = map[sqltype.Kind]byte{
		sqltype.Untyped: idInteger, sqltype.TinyInt: idInteger, sqltype.SmallInt: idInteger, sqltype.Int: idInteger,
		sqltype.BigInt: idInteger, sqltype.Bit: idBit, sqltype.Real: idFloat, sqltype.Float: idFloat,
		sqltype.SmallMoney: idMoney, sqltype.Money: idMoney, sqltype.SmallDateTime: idDateTime, sqltype.DateTime: idDateTime,
	}
	legacyIDs = map[sqltype.Kind]byte{sqltype.Text: idText, sqltype.NText: idNText, sqltype.Image: idImage}
	udtClass  = map[sqltype.Kind]string{
		sqltype.HierarchyID: "SqlHierarchyId", sqltype.Geometry: "SqlGeometry", sqltype.Geography: "SqlGeography",
	}
)

// appendColumnType appends a column's user type, flags and type.
func appendColumnType(dst []byte, c Column) ([]byte, framing) {
	const userTypeTimestamp, flagNullable = 80, 1
	t := c.Type
	var userType, flags byte
	if t.Kind == sqltype.RowVersion {
		t, userType = sqltype.Sized(sqltype.Binary, 8), userTypeTimestamp
	}
	if !c.NotNull {
		flags = flagNullable
	}
	dst = append(dst, userType, 0, 0, 0, flags, 0)

	switch k := t.Kind; {
	case nullableIDs[k] != 0 && c.NotNull:
		return append(dst, k.ID()), unframed
	case nullableIDs[k] != 0:
		return append(dst, nullableIDs[k], byte(t.Size())), byteLength
	case k == sqltype.GUID:
		return append(dst, k.ID(), 16), byteLength
	case k.IsDecimal():
		return append(dst, k.ID(), 17, byte(t.Precision), byte(t.Scale)), byteLength
	case k == sqltype.Date:
		return append(dst, k.ID()), byteLength
	case k.HasTimeScale():
		return append(dst, k.ID(), byte(t.Scale)), byteLength
	case t.Length == sqltype.Max:
		return appendCollation(append(dst, k.ID(), 0xFF, 0xFF), t), chunked
	case k.HasLength():
		return appendCollation(le.AppendUint16(append(dst, k.ID()), uint16(t.Length*t.UnitSize())), t), shortLength
	case k.IsLegacyLOB():
		dst = appendCollation(le.AppendUint32(append(dst, legacyIDs[k]), uint32(math.MaxInt32-t.UnitSize()+1)), t)
		return appendText(append(dst, 1), ""), textPointer // a table name of one empty part
	case k == sqltype.XML:
		return append(dst, idXML, 0), chunked
	case k == sqltype.Variant:
		return le.AppendUint32(append(dst, idVariant), 8009), longLength
	}
	size := uint16(math.MaxUint16)
	if t.Kind == sqltype.HierarchyID {
		size = 892
	}
	dst = le.AppendUint16(append(dst, idUDT), size)
	dst = appendName(appendName(appendName(dst, "master"), "sys"), t.Kind.String())
	return appendText(dst, "Microsoft.SqlServer.Types."+udtClass[t.Kind]+", Microsoft.SqlServer.Types"), chunked
}

func appendCollation(dst []byte, t sqltype.Type) []byte {
	if t.Kind.IsString() {
		return append(dst, t.Collation.Wire[:]...)
	}
	return dst
}

var nulls = [...]string{
	byteLength: "\x00", shortLength: "\xFF\xFF", longLength: "\x00\x00\x00\x00", textPointer: "\x00",
	chunked: "\xFF\xFF\xFF\xFF\xFF\xFF\xFF\xFF",
}

func appendValue(dst []byte, f framing, v sqltype.Value) []byte {
	if v == sqltype.Null {
		return append(dst, nulls[f]...)
	}
	wire := v.Bytes()
	switch f {
	case byteLength:
		dst = append(dst, byte(len(wire)))
	case shortLength:
		dst = le.AppendUint16(dst, uint16(len(wire)))
	case textPointer:
		dst = append(append(dst, 16), make([]byte, 16+8)...) // the pointer and its timestamp
		fallthrough
	case longLength:
		dst = le.AppendUint32(dst, uint32(len(wire)))
	case chunked:
		dst = le.AppendUint64(dst, uint64(len(wire)))
		for wire != "" {
			n := min(len(wire), 8000)
			dst, wire = append(le.AppendUint32(dst, uint32(n)), wire[:n]...), wire[n:]
		}
		return le.AppendUint32(dst, 0)
	}
	return append(dst, wire...)
}

// appendName appends text after its length in one byte.
func appendName(dst []byte, name string) []byte {
	wire := sqltype.AppendUTF16(nil, name)
	wire = wire[:min(len(wire), 2*math.MaxUint8)]
	return append(append(dst, byte(len(wire)/2)), wire...)
}

// appendText appends text after its length in two bytes, cut to the longest message the server sends.
func appendText(dst []byte, text string) []byte {
	wire := sqltype.AppendUTF16(nil, text)
	wire = wire[:min(len(wire), 2*2047)]
	return append(le.AppendUint16(dst, uint16(len(wire)/2)), wire...)
}
