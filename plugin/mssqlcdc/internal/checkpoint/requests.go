package checkpoint

import (
	"bytes"
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"time"

	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/retry"
)

// Commands reach a reader through the cache, so that they need no port. Each request has a key of its own,
// with a number. The checkpoint counts those that have been taken, so a request survives a crash and is taken once.

// keptRequests is how many taken requests stay in the cache. While one is there, no command can use its number again.
const keptRequests = 8

// Request asks a reader to send rows of a table again.
type Request struct {
	Number int `json:"-"`
	// Token tells a command that a key holds its own request.
	Token  string `json:"token"`
	Schema string `json:"schema"`
	Name   string `json:"table"`
	// Where is a T-SQL condition. Rows are keys, or the identities of rows without a key. With neither, all rows are sent.
	Where string   `json:"where,omitempty"`
	Rows  []string `json:"rows,omitempty"`
}

// IsFor reports whether the request is about a table.
func (r Request) IsFor(table Identity) bool { return r.Schema == table.Schema && r.Name == table.Name }

// IsWhole reports whether it asks for every row.
func (r Request) IsWhole() bool { return r.Where == "" && len(r.Rows) == 0 }

// requestKey cannot be another checkpoint's key, in which = is escaped.
func (s *Store) requestKey(number int) string { return fmt.Sprintf("%s=request.%d", s.key, number) }

// AddRequest stores a request behind those that wait, and returns its number. `taken` is the checkpoint's count.
func (s *Store) AddRequest(ctx context.Context, taken int, request Request) (int, error) {
	request.Token = rand.Text()
	raw, err := json.Marshal(request)
	if err != nil {
		return 0, err
	}
	for number := taken + 1; ; number++ {
		if err := s.cache.Add(ctx, s.requestKey(number), raw); err != nil {
			return 0, s.unwritable(err)
		}
		stored, found, err := s.cache.Get(ctx, s.requestKey(number))
		switch {
		case err != nil:
			return 0, s.unreadable(err)
		case !found:
			return 0, s.forgetful()
		case bytes.Equal(stored, raw):
			return number, nil
		}
	}
}

// Requests returns those that wait behind the first `taken`, in order. It is safe for concurrent use.
// One whose writing was cut short comes back without a table.
func (s *Store) Requests(ctx context.Context, taken int) (requests []Request, err error) {
	for number := taken + 1; ; number++ {
		request, found := Request{}, false
		// A file exists before it is filled.
		err := retry.Loop{Limit: 2 * time.Second}.Run(ctx, func(func()) (err error) {
			var raw []byte
			if raw, found, err = s.cache.Get(ctx, s.requestKey(number)); err != nil || !found {
				return retry.Final(err)
			}
			if json.Unmarshal(raw, &request) != nil {
				return errTornRequest
			}
			return nil
		})
		if errors.Is(err, errTornRequest) {
			request, err = Request{}, nil
		}
		if err != nil || !found {
			return requests, err
		}
		request.Number = number
		requests = append(requests, request)
	}
}

var errTornRequest = errors.New("the request is not whole")

// Requests is Store.Requests.
func (k *Keeper) Requests(ctx context.Context, taken int) ([]Request, error) {
	return k.store.Requests(ctx, taken)
}

// dropRequests removes those that became old when the stored count rose. One that stays behind does no harm.
func (s *Store) dropRequests(ctx context.Context, before, now int) {
	for number := max(1, before-keptRequests+1); number <= now-keptRequests; number++ {
		_ = s.cache.Delete(ctx, s.requestKey(number))
	}
}
