package awsconf

import (
	"context"
	"net"
	"net/http"

	awshttp "github.com/aws/aws-sdk-go-v2/aws/transport/http"
	"github.com/aws/aws-sdk-go-v2/service/s3"
)

// connectionsEndWith closes a client's sockets when their lifetime ends. The SDK has no way to close idle ones.
func connectionsEndWith(lifetime context.Context) func(*s3.Options) {
	return func(o *s3.Options) {
		o.HTTPClient = o.HTTPClient.(*awshttp.BuildableClient).WithTransportOptions(func(transport *http.Transport) {
			dial := transport.DialContext
			transport.DialContext = func(ctx context.Context, network, address string) (net.Conn, error) {
				conn, err := dial(ctx, network, address)
				if err != nil {
					return nil, err
				}
				return &socket{conn, context.AfterFunc(lifetime, func() { _ = conn.Close() })}, nil
			}
		})
	}
}

type socket struct {
	net.Conn
	release func() bool
}

func (s *socket) Close() error {
	s.release()
	return s.Conn.Close()
}
