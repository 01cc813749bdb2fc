// Package tds speaks the server's side of TDS 7.4.
package tds

import (
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"net"
	"slices"
)

const (
	packetBatch       = 1
	packetRPC         = 3
	packetReply       = 4
	packetAttention   = 6
	packetTransaction = 14
	packetLogin       = 16
	packetPrelogin    = 18

	statusLast  = 0x01
	statusReset = 0x08

	headerSize         = 8
	smallestPacketSize = 512
	defaultPacketSize  = 4096
)

var le = binary.LittleEndian

// Conn is a client's connection. One goroutine may read requests while another writes responses.
type Conn struct {
	stream     io.ReadWriter // the socket, or TLS over it
	packetSize int
}

type message struct {
	kind  byte
	reset bool
	body  []byte
}

func readMessage(r io.Reader) (message, error) {
	var m message
	for {
		var header [headerSize]byte
		if _, err := io.ReadFull(r, header[:]); err != nil {
			return m, err
		}
		size := int(binary.BigEndian.Uint16(header[2:])) - headerSize
		if size < 0 {
			return m, errors.New("packet shorter than its header")
		}
		m.kind, m.reset = header[0], m.reset || header[1]&statusReset != 0
		start := len(m.body)
		m.body = slices.Grow(m.body, size)[:start+size]
		if _, err := io.ReadFull(r, m.body[start:]); err != nil {
			return m, err
		}
		if header[1]&statusLast != 0 {
			return m, nil
		}
	}
}

// appendPackets frames body. The last packet ends the message if last is set.
func appendPackets(dst []byte, kind byte, body []byte, packetSize int, last bool) []byte {
	for len(body) > 0 {
		n := min(len(body), packetSize-headerSize)
		var status byte
		if last && n == len(body) {
			status = statusLast
		}
		dst = append(dst, kind, status, byte((n+headerSize)>>8), byte(n+headerSize), 0, 0, 1, 0)
		dst, body = append(dst, body[:n]...), body[n:]
	}
	return dst
}

// handshakeConn carries the TLS handshake inside prelogin packets, and then steps aside.
type handshakeConn struct {
	net.Conn
	finished bool
	unread   []byte
}

func (c *handshakeConn) Read(p []byte) (int, error) {
	for len(c.unread) == 0 {
		if c.finished {
			return c.Conn.Read(p)
		}
		m, err := readMessage(c.Conn)
		if err != nil {
			return 0, err
		}
		c.unread = m.body
	}
	n := copy(p, c.unread)
	c.unread = c.unread[n:]
	return n, nil
}

func (c *handshakeConn) Write(p []byte) (int, error) {
	if c.finished {
		return c.Conn.Write(p)
	}
	if _, err := c.Conn.Write(appendPackets(nil, packetPrelogin, p, smallestPacketSize, true)); err != nil {
		return 0, err
	}
	return len(p), nil
}

// reader takes fields from a message. After an error it gives zeros, so that one check at the end is enough.
type reader struct {
	rest []byte
	err  error
}

func (r *reader) fail(format string, args ...any) {
	if r.err == nil {
		r.err = fmt.Errorf(format, args...)
	}
	r.rest = nil
}

func (r *reader) take(n int) []byte {
	if n < 0 || n > len(r.rest) {
		r.fail("message is cut short")
		return make([]byte, 8)
	}
	taken := r.rest[:n]
	r.rest = r.rest[n:]
	return taken
}

func (r *reader) uint8() int  { return int(r.take(1)[0]) }
func (r *reader) uint16() int { return int(le.Uint16(r.take(2))) }
func (r *reader) uint32() int { return int(le.Uint32(r.take(4))) }
