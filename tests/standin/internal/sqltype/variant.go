package sqltype

// variantIDs are the TDS type numbers of what a sql_variant can hold.
var variantIDs = map[Kind]byte{
	Binary: 0xAD, VarBinary: 0xA5, Char: 0xAF, VarChar: 0xA7, NChar: 0xEF, NVarChar: 0xE7, GUID: 0x24,
	Bit: 0x32, TinyInt: 0x30, SmallInt: 0x34, Int: 0x38, BigInt: 0x7F, SmallMoney: 0x7A, Money: 0x3C,
	Decimal: 0x6A, Numeric: 0x6C, Real: 0x3B, Float: 0x3E, Time: 0x29, Date: 0x28, SmallDateTime: 0x3A,
	DateTime: 0x3D, DateTime2: 0x2A, DateTimeOffset: 0x2B,
}

var variantKinds = func() (kinds [256]Kind) {
	for kind, id := range variantIDs {
		kinds[id] = kind
	}
	return kinds
}()

// KindOfID returns the kind that a TDS type number stands for by itself, or Untyped.
func KindOfID(id byte) Kind { return variantKinds[id] }

// ID returns the TDS type number of a kind that a sql_variant can hold, or 0.
func (k Kind) ID() byte { return variantIDs[k] }

// Wrap puts a value in a sql_variant.
func (t Type) Wrap(v Value) Value {
	wire := []byte{t.Kind.ID(), 0}
	switch {
	case t.Kind.IsDecimal():
		wire = append(wire, byte(t.Precision), byte(t.Scale))
	case t.Kind.HasTimeScale():
		wire = append(wire, byte(t.Scale))
	case t.Kind.IsString():
		wire = append(wire, t.Collation.Wire[:]...)
	}
	if t.Kind.HasLength() {
		wire = appendLittleEndian(wire, uint64(t.Length*t.UnitSize()), 2)
	}
	wire[1] = byte(len(wire) - 2)
	return FromBytes(append(wire, v.Bytes()...))
}

// Unwrap opens a sql_variant.
func Unwrap(v Value) (Type, Value) {
	wire := v.Bytes()
	t := Type{Kind: KindOfID(wire[0])}
	properties := wire[2 : 2+wire[1]]
	switch {
	case t.Kind.IsDecimal():
		t.Precision, t.Scale = int(properties[0]), int(properties[1])
	case t.Kind.HasTimeScale():
		t.Scale = int(properties[0])
	case t.Kind.IsString():
		t.Collation = CollationFromWire(properties[:5])
	}
	if t.Kind.HasLength() {
		t.Length = int(littleEndian(properties[len(properties)-2:])) / t.UnitSize()
	}
	return t, FromBytes(wire[2+len(properties):])
}
