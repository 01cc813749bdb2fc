package standin_test

import (
	"bufio"
	"context"
	"encoding/binary"
	"fmt"
	"net"
	"testing"

	mssql "github.com/microsoft/go-mssqldb"
	"github.com/stretchr/testify/require"

	"github.com/benthosmssqlcdc/benthos-mssql-cdc/tests/standin"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/tests/standin/internal/sqltype"
)

// rawSocket is a connection that the driver has logged in, and that is then used without it.
type rawSocket struct{ net.Conn }

func (s *rawSocket) DialContext(ctx context.Context, network, address string) (conn net.Conn, err error) {
	s.Conn, err = new(net.Dialer).DialContext(ctx, network, address)
	return s.Conn, err
}

func rawConnection(b *testing.B, server *standin.Server) *rawSocket {
	connector, err := mssql.NewConnector(server.URL())
	require.NoError(b, err)
	socket := &rawSocket{}
	connector.Dialer = socket
	conn, err := connector.Connect(b.Context())
	require.NoError(b, err)
	b.Cleanup(func() { conn.Close() })
	return socket
}

// drain sends a batch in one packet, and gives the size of the reply.
func (s *rawSocket) drain(b *testing.B, text string) (size int) {
	packet := sqltype.AppendUTF16([]byte{1, 1, 0, 0, 0, 0, 1, 0, 4, 0, 0, 0}, text)
	binary.BigEndian.PutUint16(packet[2:], uint16(len(packet)))
	_, err := s.Write(packet)
	require.NoError(b, err)
	for reply, last := bufio.NewReaderSize(s, 1<<18), false; !last; {
		header, err := reply.Peek(8)
		require.NoError(b, err)
		last = header[1]&1 != 0
		n, err := reply.Discard(int(binary.BigEndian.Uint16(header[2:])))
		require.NoError(b, err)
		size += n
	}
	return size
}

// BenchmarkServe measures the server alone: the rows go to a socket that is only drained.
func BenchmarkServe(b *testing.B) {
	const rows = 1_000_000
	c := start(b, standin.Options{NoTLS: true})
	c.capture(narrow + ", n bigint")
	require.NoError(b, c.server.BulkInsert("shop", "t", rows, 10, func(i int) []any { return []any{i, "some product", i} }))

	const columns = `SELECT __$start_lsn, __$seqval, __$operation, __$update_mask, id, n, `
	for name, text := range map[string]string{
		"change table": columns + `v FROM cdc.dbo_t_CT` + inKeyOrder,
		"cast":         columns + `CAST(v AS nvarchar(20)) FROM cdc.dbo_t_CT` + inKeyOrder,
		"function":     columns + `v FROM ` + allChanges + ` ORDER BY __$start_lsn, __$seqval, __$operation`,
		"net":          `SELECT __$start_lsn, __$operation, id, n, v FROM ` + netChanges + ` ORDER BY __$start_lsn`,
		"net, joined":  `SELECT c.__$start_lsn, c.id, c.n, n.v FROM ` + allChanges + ` c LEFT JOIN ` + netChanges + ` n ON n.id = c.id`,
		"join":         columns + `v, tran_end_time FROM cdc.dbo_t_CT JOIN cdc.lsn_time_mapping ON start_lsn = __$start_lsn` + inKeyOrder,
	} {
		b.Run(name, func(b *testing.B) {
			socket := rawConnection(b, c.server)
			for b.Loop() {
				require.Greater(b, socket.drain(b, text), 40*rows)
			}
			b.ReportMetric(float64(b.Elapsed().Nanoseconds())/float64(b.N)/rows, "ns/row")
		})
	}
}

func BenchmarkBulkInsertMillion(b *testing.B) {
	for b.Loop() {
		startCapturing(b, narrow).fill(1_000_000, 10)
	}
}

func BenchmarkThousandProbes(b *testing.B) {
	c := startCapturing(b, narrow)
	c.fill(1000, 1)
	text := "DECLARE @f binary(10), @to binary(10) = sys.fn_cdc_get_max_lsn();"
	for i := range 1000 {
		text += fmt.Sprintf(`SET @f = SUBSTRING(@p1, %d, 10); IF @f <= @to
			IF EXISTS (SELECT 1 FROM cdc.[dbo_t_CT] WHERE [__$start_lsn] >= @f AND [__$start_lsn] <= @to) SELECT 1;`, 1+10*i)
	}
	for b.Loop() {
		c.exec(text, make([]byte, 10_000))
	}
}
