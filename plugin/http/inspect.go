package http

import (
	"cmp"
	"context"
	"crypto/tls"
	"fmt"
	"net"
	"net/http"
	"net/url"

	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/internal/sink/lines"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/internal/sink/link"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/change"
)

var defaultPorts = map[string]string{"http": "80", "https": "443", "socks5": "1080", "socks5h": "1080"}

// inspector makes no request, since a webhook may act on any.
type inspector struct{ settings settings }

func (inspector) Close(context.Context) error { return nil }

// Check connects, verifies the certificate and hangs up. Behind a proxy it reaches only that.
func (i inspector) Check(ctx context.Context, _ link.Owner, _ []change.Table) ([]link.Refusal, error) {
	if path := i.settings.deadLetterFile; path != "" {
		if err := lines.Check(path); err != nil {
			return nil, fmt.Errorf("%s: %w", fieldDeadLetterFile, err)
		}
	}
	proxy, err := http.ProxyFromEnvironment(&http.Request{URL: i.settings.url})
	if err == nil {
		err = i.dial(ctx, cmp.Or(proxy, i.settings.url))
	}
	if err != nil {
		return nil, unanswered(i.settings, err)
	}
	return nil, nil
}

func (i inspector) dial(ctx context.Context, target *url.URL) error {
	ctx, cancel := context.WithTimeout(ctx, i.settings.timeout)
	defer cancel()
	dial := new(net.Dialer).DialContext
	if target.Scheme == "https" {
		dial = (&tls.Dialer{Config: i.settings.tls}).DialContext
	}
	conn, err := dial(ctx, "tcp", net.JoinHostPort(target.Hostname(), cmp.Or(target.Port(), defaultPorts[target.Scheme])))
	if err != nil {
		return err
	}
	return conn.Close()
}
