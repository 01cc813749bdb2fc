package tds

import (
	"math"

	"github.com/benthosmssqlcdc/benthos-mssql-cdc/tests/standin/internal/sqltype"
)

// RequestKind tells requests apart.
type RequestKind uint8

// The kinds of request.
const (
	Batch RequestKind = iota
	Call
	Begin
	Commit
	Rollback
	Attention
	Refused // well framed, but malformed or not modelled: Text says why
)

// Request is one message from a client.
type Request struct {
	Kind      RequestKind
	Reset     bool   // the connection came from a pool
	Bytes     int    // of the message
	Text      string // the batch, or the procedure's name
	Arguments []Argument
	Isolation int  // of the transaction to begin; 0 keeps the session's
	BeginNext bool // a new transaction follows the commit or rollback
}

// Argument is a value passed to a procedure.
type Argument struct {
	Name            string
	Type            sqltype.Type
	Value           sqltype.Value
	Output, Default bool
}

// ReadRequest waits for the next request.
func (c *Conn) ReadRequest() (Request, error) {
	m, err := readMessage(c.stream)
	if err != nil {
		return Request{}, err
	}
	if m.kind == packetAttention {
		return Request{Kind: Attention}, nil
	}
	request := Request{Reset: m.reset, Bytes: len(m.body)}
	r := &reader{rest: m.body}
	r.take(r.uint32() - 4) // the headers
	switch m.kind {
	case packetBatch:
		request.Text = decodeText(r.rest)
	case packetRPC:
		r.call(&request)
	case packetTransaction:
		r.transaction(&request)
	default:
		r.err = nil
		r.fail("packet type %d", m.kind)
	}
	if r.err != nil {
		request = Request{Kind: Refused, Text: r.err.Error()}
	}
	return request, nil
}

func (r *reader) name() string { return decodeText(r.take(2 * r.uint8())) }

// numberedProcedures are those that a client may call by their ProcID.
var numberedProcedures = map[int]string{10: "sp_executesql", 11: "sp_prepare", 12: "sp_execute", 13: "sp_prepexec", 15: "sp_unprepare"}

func (r *reader) call(request *Request) {
	request.Kind = Call
	if length := r.uint16(); length != math.MaxUint16 {
		request.Text = decodeText(r.take(2 * length))
	} else if id := r.uint16(); numberedProcedures[id] != "" {
		request.Text = numberedProcedures[id]
	} else {
		r.fail("procedure number %d", id)
	}
	r.uint16() // option flags
	for len(r.rest) > 0 {
		argument := Argument{Name: r.name()}
		status := r.uint8()
		argument.Output, argument.Default = status&1 != 0, status&2 != 0
		argument.Type, argument.Value = r.typedValue()
		request.Arguments = append(request.Arguments, argument)
	}
}

func (r *reader) transaction(request *Request) {
	switch kind := r.uint16(); kind {
	case 5:
		request.Kind, request.Text, request.Isolation = Begin, "BEGIN TRANSACTION", r.uint8()
		return
	case 7:
		request.Kind, request.Text = Commit, "COMMIT"
	case 8:
		request.Kind, request.Text = Rollback, "ROLLBACK"
	default:
		r.fail("transaction manager request %d", kind)
	}
	r.name()
	if request.BeginNext = r.uint8()&1 != 0; request.BeginNext {
		request.Isolation = r.uint8()
	}
}

// sizedKinds are the type numbers that stand for several kinds, told apart by size.
var sizedKinds = map[byte]map[int]sqltype.Kind{
	idInteger:  {1: sqltype.TinyInt, 2: sqltype.SmallInt, 4: sqltype.Int, 8: sqltype.BigInt},
	idBit:      {1: sqltype.Bit},
	idFloat:    {4: sqltype.Real, 8: sqltype.Float},
	idMoney:    {4: sqltype.SmallMoney, 8: sqltype.Money},
	idDateTime: {4: sqltype.SmallDateTime, 8: sqltype.DateTime},
}

var legacyKinds = map[byte]sqltype.Kind{idText: sqltype.Text, idNText: sqltype.NText, idImage: sqltype.Image}

func (r *reader) typedValue() (sqltype.Type, sqltype.Value) {
	id := byte(r.uint8())
	t := sqltype.Of(sqltype.KindOfID(id))
	switch {
	case id == idNull:
		return t, sqltype.Null
	case id == idXML:
		r.uint8() // no schema
		return sqltype.Of(sqltype.XML), r.chunkedValue()
	case legacyKinds[id] != sqltype.Untyped:
		t = sqltype.Of(legacyKinds[id])
		r.uint32()
		r.collation(&t)
		return t, r.value(r.uint32(), math.MaxUint32)
	case t.Kind.HasLength():
		size := r.uint16()
		r.collation(&t)
		if size == math.MaxUint16 {
			t.Length = sqltype.Max
			return t, r.chunkedValue()
		}
		t.Length = max(1, size/t.UnitSize())
		return t, r.value(r.uint16(), math.MaxUint16)
	case sizedKinds[id] != nil:
		t.Kind = sizedKinds[id][r.uint8()]
	case t.Kind.IsDecimal():
		r.uint8()
		t.Precision, t.Scale = r.uint8(), r.uint8()
		// Clients size a decimal by its value, where the engine sizes it by its precision.
		v := r.value(r.uint8(), 0)
		if v != sqltype.Null {
			v = (v + sqltype.Value(make([]byte, 17)))[:1+t.Size()]
		}
		return t, v
	case t.Kind.HasTimeScale():
		t.Scale = min(r.uint8(), 7)
	case t.Kind == sqltype.GUID:
		r.uint8()
	case t.Kind == sqltype.Date:
	case t.Kind != sqltype.Untyped:
		return t, sqltype.FromBytes(r.take(t.Size()))
	default:
		r.fail("parameter type 0x%02X", id)
	}
	v := r.value(r.uint8(), 0)
	if v != sqltype.Null && len(v.Bytes()) != t.Size() {
		r.fail("a %s parameter of %d bytes", t.Kind, len(v.Bytes()))
	}
	return t, v
}

func (r *reader) collation(t *sqltype.Type) {
	if t.Kind.IsString() {
		t.Collation = sqltype.CollationFromWire(string(r.take(5)))
	}
}

func (r *reader) value(size, nullSize int) sqltype.Value {
	if size == nullSize {
		return sqltype.Null
	}
	return sqltype.FromBytes(r.take(size))
}

func (r *reader) chunkedValue() sqltype.Value {
	if le.Uint64(r.take(8)) == math.MaxUint64 {
		return sqltype.Null
	}
	var wire []byte
	for size := r.uint32(); size != 0; size = r.uint32() {
		wire = append(wire, r.take(size)...)
	}
	return sqltype.FromBytes(wire)
}
