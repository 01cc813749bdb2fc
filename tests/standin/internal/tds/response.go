package tds

import (
	"slices"

	"github.com/benthosmssqlcdc/benthos-mssql-cdc/tests/standin/internal/sqlerr"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/tests/standin/internal/sqltype"
)

const (
	tokenReturnStatus = 0x79
	tokenColumns      = 0x81
	tokenError        = 0xAA
	tokenInfo         = 0xAB
	tokenReturnValue  = 0xAC
	tokenLoginAck     = 0xAD
	tokenRow          = 0xD1
	tokenSparseRow    = 0xD2
	tokenEnvironment  = 0xE3

	envDatabase   = 1
	envPacketSize = 4
	envCollation  = 7
	envBegin      = 8
	envCommit     = 9
	envRollback   = 10
	envReset      = 18

	// Packets are gathered up to this size, since one write for each would cost more than the rows do.
	writeSize = 64 << 10
)

// DoneToken says what has ended.
type DoneToken byte

// The end of a statement in a batch, of a procedure, and of a statement inside a procedure.
const (
	DoneInBatch DoneToken = 0xFD
	DoneProc    DoneToken = 0xFE
	DoneInProc  DoneToken = 0xFF
)

// The bits of Done.Status.
const (
	statusMore      = 0x01
	StatusError     = 0x02
	StatusCount     = 0x10
	StatusAttention = 0x20
)

// Done ends a statement or a procedure.
type Done struct {
	Token   DoneToken
	Status  uint16
	Command uint16
	Rows    int64
}

// Response writes a connection's replies, one after another.
type Response struct {
	conn     *Conn
	tokens   []byte
	packets  []byte
	framings []framing
	// The last Done is held back, because its "more" bit depends on what follows.
	held Done
	err  error
}

// NewResponse returns the connection's writer.
func NewResponse(conn *Conn) *Response { return &Response{conn: conn} }

func (r *Response) release(more uint16) {
	if d := r.held; d.Token != 0 {
		r.tokens = le.AppendUint16(append(r.tokens, byte(d.Token)), d.Status|more)
		r.tokens = le.AppendUint64(le.AppendUint16(r.tokens, d.Command), uint64(d.Rows))
		r.held = Done{}
	}
}

func (r *Response) token(token byte) {
	r.release(statusMore)
	r.tokens = append(r.tokens, token)
}

func (r *Response) sizedToken(token byte, body []byte) {
	r.token(token)
	r.tokens = append(le.AppendUint16(r.tokens, uint16(len(body))), body...)
}

func (r *Response) environment(kind byte, values []byte) {
	r.sizedToken(tokenEnvironment, append([]byte{kind}, values...))
}

// Done ends a statement or a procedure.
func (r *Response) Done(d Done) {
	r.release(statusMore)
	r.held = d
}

// Columns begins a result.
func (r *Response) Columns(columns []Column) {
	r.token(tokenColumns)
	r.tokens = le.AppendUint16(r.tokens, uint16(len(columns)))
	r.framings = slices.Grow(r.framings[:0], len(columns))[:len(columns)]
	for i, c := range columns {
		r.tokens, r.framings[i] = appendColumnType(r.tokens, c)
		r.tokens = appendName(r.tokens, c.Name)
	}
}

// Row adds a row to the result. Like the server, it sends NULLs as a bitmap where that is shorter.
func (r *Response) Row(values []sqltype.Value) {
	bitmapSize, nullSize := (len(values)+7)/8, 0
	for i, v := range values {
		if v == sqltype.Null {
			nullSize += len(nulls[r.framings[i]])
		}
	}
	out := r.tokens
	if nullSize <= bitmapSize {
		out = append(out, tokenRow)
		for i, v := range values {
			out = appendValue(out, r.framings[i], v)
		}
	} else {
		bitmap := len(out) + 1
		out = append(append(out, tokenSparseRow), make([]byte, bitmapSize)...)
		for i, v := range values {
			if v == sqltype.Null {
				out[bitmap+i/8] |= 1 << (i % 8)
			} else {
				out = appendValue(out, r.framings[i], v)
			}
		}
	}
	if r.tokens = out; len(out) > writeSize {
		r.SendFullPackets()
	}
}

// Message sends an error, or a notice if the class is 10 or less.
func (r *Response) Message(e *sqlerr.Error) {
	token := byte(tokenError)
	if e.Class <= 10 {
		token = tokenInfo
	}
	body := appendText(append(le.AppendUint32(nil, uint32(e.Number)), e.State, e.Class), e.Message)
	r.sizedToken(token, le.AppendUint32(appendName(appendName(body, "standin"), ""), 1))
}

// ReturnStatus sends a procedure's return code.
func (r *Response) ReturnStatus(status int32) {
	r.token(tokenReturnStatus)
	r.tokens = le.AppendUint32(r.tokens, uint32(status))
}

// ReturnValue sends an output parameter.
func (r *Response) ReturnValue(ordinal int, a Argument) {
	r.token(tokenReturnValue)
	out := append(appendName(le.AppendUint16(r.tokens, uint16(ordinal)), a.Name), 1)
	out, f := appendColumnType(out, Column{Type: a.Type})
	r.tokens = appendValue(out, f, a.Value)
}

// DatabaseChanged reports a USE.
func (r *Response) DatabaseChanged(to, from string) {
	r.environment(envDatabase, appendName(appendName(nil, to), from))
}

// TransactionBegan gives the client the descriptor that it quotes in later requests.
func (r *Response) TransactionBegan(id uint64) {
	r.environment(envBegin, append(le.AppendUint64([]byte{8}, id), 0))
}

// TransactionEnded withdraws the descriptor.
func (r *Response) TransactionEnded(id uint64, committed bool) {
	kind := byte(envRollback)
	if committed {
		kind = envCommit
	}
	r.environment(kind, le.AppendUint64([]byte{0, 8}, id))
}

// ConnectionReset acknowledges the reset flag.
func (r *Response) ConnectionReset() { r.environment(envReset, []byte{0, 0}) }

// SendFullPackets sends what a real server would have sent by now.
func (r *Response) SendFullPackets() {
	payload := r.conn.packetSize - headerSize
	r.send(len(r.tokens)/payload*payload, false)
}

// Flush sends everything so far and leaves the reply unfinished.
func (r *Response) Flush() {
	r.release(statusMore)
	r.send(len(r.tokens), false)
}

// Finish ends the reply and returns the first error of any write.
func (r *Response) Finish() error {
	if r.held.Token == 0 {
		r.held.Token = DoneInBatch
	}
	r.release(0)
	r.send(len(r.tokens), true)
	return r.err
}

func (r *Response) send(n int, last bool) {
	if n > 0 && r.err == nil {
		r.packets = appendPackets(r.packets[:0], packetReply, r.tokens[:n], r.conn.packetSize, last)
		_, r.err = r.conn.stream.Write(r.packets)
	}
	r.tokens = r.tokens[:copy(r.tokens, r.tokens[n:])]
}
