package tds

import (
	"crypto/tls"
	"encoding/binary"
	"errors"
	"fmt"
	"net"
	"strconv"

	"github.com/benthosmssqlcdc/benthos-mssql-cdc/tests/standin/internal/sqltype"
)

const (
	encryptLoginOnly    = 0
	encryptAll          = 1
	encryptNotSupported = 2

	optionEncryption = 1
	optionsEnd       = 0xFF

	version72 = 0x72000000
	version74 = 0x74000004
)

var serverVersion = []byte{16, 0, 0x03, 0xE8}

// Login is what a client asks for.
type Login struct {
	User, Password, Database string
}

// Accept negotiates encryption and reads the login. With a nil config the server offers no TLS.
func Accept(socket net.Conn, config *tls.Config) (*Conn, Login, error) {
	prelogin, err := readMessage(socket)
	if err != nil {
		return nil, Login{}, err
	}
	if prelogin.kind != packetPrelogin {
		return nil, Login{}, errors.New("expected a prelogin message")
	}
	encryption := min(requestedEncryption(prelogin.body), encryptNotSupported)
	if config == nil {
		encryption = encryptNotSupported
	}
	if _, err := socket.Write(appendPackets(nil, packetReply, preloginReply(encryption), defaultPacketSize, true)); err != nil {
		return nil, Login{}, err
	}

	conn := &Conn{stream: socket}
	if encryption != encryptNotSupported {
		carrier := &handshakeConn{Conn: socket}
		secure := tls.Server(carrier, config)
		if err := secure.Handshake(); err != nil {
			return nil, Login{}, fmt.Errorf("TLS handshake: %w", err)
		}
		carrier.finished, conn.stream = true, secure
	}
	login, err := conn.readLogin()
	if encryption == encryptLoginOnly {
		conn.stream = socket
	}
	return conn, login, err
}

func requestedEncryption(body []byte) byte {
	for options := body; len(options) >= 5 && options[0] != optionsEnd; options = options[5:] {
		if at := int(binary.BigEndian.Uint16(options[1:])); options[0] == optionEncryption && at < len(body) {
			if body[at]&encryptAll != 0 { // "on" and "required"
				return encryptAll
			}
			return body[at]
		}
	}
	return encryptNotSupported
}

func preloginReply(encryption byte) []byte {
	// Version, encryption, instance, thread and MARS.
	options := [][]byte{append(serverVersion[:4:4], 0, 0), {encryption}, {0}, {}, {0}}
	var table, data []byte
	for i, option := range options {
		table = binary.BigEndian.AppendUint16(append(table, byte(i)), uint16(5*len(options)+1+len(data)))
		table = binary.BigEndian.AppendUint16(table, uint16(len(option)))
		data = append(data, option...)
	}
	return append(append(table, optionsEnd), data...)
}

func (c *Conn) readLogin() (Login, error) {
	m, err := readMessage(c.stream)
	if err != nil {
		return Login{}, err
	}
	if m.kind != packetLogin || len(m.body) < 72 || le.Uint32(m.body[4:]) < version72 {
		return Login{}, errors.New("expected a login of TDS 7.2 or later")
	}
	c.packetSize = defaultPacketSize
	if size := int(le.Uint32(m.body[8:])); size != 0 {
		c.packetSize = min(max(size, smallestPacketSize), 32767)
	}
	field := func(at int) []byte {
		r := reader{rest: m.body}
		r.take(int(le.Uint16(m.body[at:])))
		value := r.take(2 * int(le.Uint16(m.body[at+2:])))
		err = errors.Join(err, r.err)
		return value
	}
	password := field(44)
	for i, b := range password {
		b ^= 0xA5
		password[i] = b<<4 | b>>4
	}
	login := Login{User: decodeText(field(40)), Password: decodeText(password), Database: decodeText(field(68))}
	return login, err
}

func decodeText(wire []byte) string { return sqltype.DecodeUTF16(string(wire)) }

// LoginAccepted reports the session's settings.
func (r *Response) LoginAccepted(database string) {
	r.DatabaseChanged(database, "master")
	r.environment(envCollation, append(append([]byte{5}, sqltype.DefaultCollation.Wire[:]...), 0))
	ack := binary.BigEndian.AppendUint32([]byte{1}, version74)
	r.sizedToken(tokenLoginAck, append(appendName(ack, "Microsoft SQL Server"), serverVersion...))
	r.environment(envPacketSize, appendName(appendName(nil, strconv.Itoa(r.conn.packetSize)), strconv.Itoa(defaultPacketSize)))
}
