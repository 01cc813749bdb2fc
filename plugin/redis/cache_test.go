package redis

import (
	"bufio"
	"errors"
	"fmt"
	"net"
	"strings"
	"testing"
	"time"

	"github.com/redpanda-data/benthos/v4/public/service"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/benthosmssqlcdc/benthos-mssql-cdc/tests/servers"
)

func open(t *testing.T, url string) (*cache, error) {
	conf, err := spec().ParseYAML(fmt.Sprintf("url: %q\nprefix: 'shop:'", url), nil)
	require.NoError(t, err)
	c, err := newCache(conf)
	if err == nil {
		t.Cleanup(func() { _ = c.client.Close() })
	}
	return c, err
}

func TestCache(t *testing.T) {
	ctx := t.Context()
	c, err := open(t, servers.NewRedis(t))
	require.NoError(t, err)
	_, err = c.Get(ctx, "a")
	require.ErrorIs(t, err, service.ErrKeyNotFound)

	require.NoError(t, c.Add(ctx, "a", []byte("first"), new(time.Hour)))
	assert.Positive(t, c.client.TTL(ctx, "shop:a").Val())
	require.ErrorIs(t, c.Add(ctx, "a", []byte("second"), nil), service.ErrKeyAlreadyExists)

	require.NoError(t, c.Set(ctx, "a", []byte("\x00\xff"), nil))
	assert.EqualValues(t, -1, c.client.TTL(ctx, "shop:a").Val(), "a checkpoint must not expire")
	value, err := c.Get(ctx, "a")
	require.NoError(t, err)
	assert.Equal(t, []byte("\x00\xff"), value)

	require.NoError(t, c.Delete(ctx, "a"))
	_, err = c.Get(ctx, "a")
	require.ErrorIs(t, err, service.ErrKeyNotFound)
}

func TestRefusalIsNotAMissingKey(t *testing.T) {
	c, err := open(t, strings.Replace(servers.NewRedis(t), "@", "secret@", 1))
	require.NoError(t, err)
	_, err = c.Get(t.Context(), "a")
	require.ErrorContains(t, err, "WRONGPASS")
	assert.NotContains(t, err.Error(), "secret")
}

func TestBadURLIsRefusedWithoutQuotingIt(t *testing.T) {
	for _, url := range []string{"", "127.0.0.1:6379", "redis://:secret/x@127.0.0.1", "redis://:1#secret@127.0.0.1"} {
		_, err := open(t, url)
		require.ErrorContains(t, err, "url is not valid", url)
		assert.NotContains(t, err.Error(), "secret")
	}
}

func TestOnlyAServerThatMayComeBackIsUnreachable(t *testing.T) {
	for reply, want := range map[string]bool{
		"-LOADING Redis is loading the dataset in memory\r\n":        true,
		"-READONLY You can't write against a read only replica.\r\n": true,
		"": true, // it hangs up
		"-WRONGPASS invalid username-password pair\r\n":               false,
		"-NOPERM this user has no permissions to run the command\r\n": false,
	} {
		listener, err := net.Listen("tcp", "127.0.0.1:0")
		require.NoError(t, err)
		t.Cleanup(func() { _ = listener.Close() })
		go answerAlways(listener, reply)

		c, err := open(t, "redis://"+listener.Addr().String()+"?max_retries=-1")
		require.NoError(t, err)
		err = c.Set(t.Context(), "a", nil, nil)
		require.Error(t, err)
		_, marked := errors.AsType[unreachable](err)
		assert.Equal(t, want, marked, err)
	}
}

// answerAlways gives one reply to every command, or hangs up if that is empty.
func answerAlways(listener net.Listener, reply string) {
	for {
		conn, err := listener.Accept()
		if err != nil {
			return
		}
		for lines := bufio.NewScanner(conn); lines.Scan(); {
			if reply == "" {
				_ = conn.(*net.TCPConn).CloseWrite()
			} else if strings.HasPrefix(lines.Text(), "*") {
				_, _ = conn.Write([]byte(reply))
			}
		}
		_ = conn.Close()
	}
}
