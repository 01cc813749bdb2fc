package checkpoint

import (
	"cmp"
	"context"
	"crypto/rand"
	"crypto/sha256"
	"errors"
	"fmt"
	"net/url"
	"strings"
	"sync/atomic"
	"time"

	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/retry"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/stop"
)

// The suffixes of the keys that go with a checkpoint's own.
const (
	CopySuffix = ".copy"
	IDSuffix   = ".id"
)

// ErrUnreachable is for a Cache to wrap an error that waiting can mend. Any other is taken for a fault of its settings.
var ErrUnreachable = errors.New("the cache cannot be reached")

// Cache is where checkpoints are kept.
type Cache interface {
	Get(ctx context.Context, key string) (value []byte, found bool, err error)
	Set(ctx context.Context, key string, value []byte) error
	// Add is Set for a key that does not exist, and does nothing otherwise.
	Add(ctx context.Context, key string, value []byte) error
	Delete(ctx context.Context, key string) error
}

// Store keeps two copies of one checkpoint, because a write to a file can be
// torn. It is not safe for concurrent use.
type Store struct {
	cache      Cache
	label, key string
	// keys are in the order of writing: the damaged or older copy goes first, so that a good one always exists.
	keys     [2]string
	sequence uint64
	// size is that of the last state that was saved. Any goroutine may read it.
	size atomic.Int64
	// mayWrite is asked before each copy, so that a reader which freezes and is replaced can spoil only one.
	mayWrite func() bool
}

// NewStore returns the store for a key in the cache that the config calls label.
func NewStore(cache Cache, label, key string) *Store {
	// The file cache takes a key for a path.
	key = url.QueryEscape(key)
	return &Store{cache: cache, label: label, key: key, keys: [2]string{key, key + CopySuffix}, mayWrite: func() bool { return true }}
}

// String names the checkpoint in errors.
func (s *Store) String() string { return "the checkpoint in " + s.place() }

func (s *Store) place() string {
	return fmt.Sprintf("the cache %q (keys %s and %s)", s.label, s.key, s.key+CopySuffix)
}

// Key returns the checkpoint's key in the cache.
func (s *Store) Key() string { return s.key }

// Identify returns the id that all readers of this checkpoint share, and makes it if it is the first.
func (s *Store) Identify(ctx context.Context) (string, error) {
	seed, err := s.seed(ctx)
	return s.idOf(seed), err
}

func (s *Store) idOf(seed []byte) string {
	return fmt.Sprintf("%.16x", sha256.Sum256(append([]byte(s.key), seed...)))
}

// seed returns the random text that the id is made from.
func (s *Store) seed(ctx context.Context) ([]byte, error) {
	if err := s.cache.Add(ctx, s.key+IDSuffix, []byte(rand.Text())); err != nil {
		return nil, s.unwritable(err)
	}
	var id []byte
	err := retry.Loop{Limit: time.Second}.Run(ctx, func(func()) error {
		value, found, err := s.cache.Get(ctx, s.key+IDSuffix)
		switch {
		case err != nil:
			return retry.Final(s.unreadable(err))
		case !found:
			return s.forgetful()
		case len(value) == 0:
			return errEmptyID
		}
		id = value
		return nil
	})
	// A file exists before it is filled. One that stays empty still names a lock.
	if err != nil && !errors.Is(err, errEmptyID) {
		return nil, err
	}
	return id, nil
}

var errEmptyID = errors.New("the id is empty")

// Probe shows that the cache can be written, without touching the checkpoint.
func (s *Store) Probe(ctx context.Context) error {
	if _, err := s.Identify(ctx); err != nil {
		return err
	}
	id, _, err := s.cache.Get(ctx, s.key+IDSuffix)
	if err == nil {
		err = s.cache.Set(ctx, s.key+IDSuffix, id)
	}
	if err != nil {
		return s.unwritable(err)
	}
	return nil
}

func (s *Store) unreadable(err error) error {
	if errors.Is(err, ErrUnreachable) {
		return fmt.Errorf("cannot read %s: %w", s, err)
	}
	return stop.Faultf("cannot read %s: %v. Check the cache resource's settings and permissions.", s, err)
}

func (s *Store) unwritable(err error) error {
	if errors.Is(err, ErrUnreachable) {
		return fmt.Errorf("cannot write %s: %w", s, err)
	}
	return stop.Faultf("cannot write %s: %v. Check the cache resource's settings and permissions.", s, err)
}

func (s *Store) forgetful() error {
	return stop.Faultf("%s is gone right after it was written. Set checkpoint_cache to a cache that keeps its values, such as file.", s)
}

// loadTries is how often both copies must look damaged. A command that reads a file cache
// beside a running reader can meet first one and then the other while it is being written.
const loadTries = 20

// Load returns the newer readable copy, or a State without tables if nothing was ever stored.
func (s *Store) Load(ctx context.Context) (State, error) {
	state, err := s.load(ctx)
	for try := 1; try < loadTries && stop.IsLoss(err); try++ {
		state, err = s.load(ctx)
	}
	return state, err
}

func (s *Store) load(ctx context.Context) (State, error) {
	var newest State
	var newestKey string
	var damage []string
	for _, key := range s.keys {
		raw, found, err := s.cache.Get(ctx, key)
		if err != nil {
			return State{}, s.unreadable(err)
		}
		if !found {
			continue
		}
		switch state, sequence, err := unmarshal(raw); {
		case errors.Is(err, errNewer):
			return State{}, stop.Faultf("%s was %v. Upgrade this program, or choose another checkpoint_key.", s, err)
		case err != nil:
			damage = append(damage, fmt.Sprintf("%s: %v", key, err))
		case newest.Tables == nil || cmp.Or(cmp.Compare(state.Tenure, newest.Tenure), cmp.Compare(sequence, s.sequence)) > 0:
			newest, newestKey, s.sequence = state, key, sequence
		}
	}
	if newestKey == s.keys[0] {
		s.keys[0], s.keys[1] = s.keys[1], s.keys[0]
	}
	if newest.Tables == nil && damage != nil {
		return State{}, stop.Lossf("%s is damaged (%s), so it is unknown which changes were delivered. "+
			"Put back a backup of it, or choose where to go on with: connect mssql-cdc reset --to snapshot <pipeline file>", s, strings.Join(damage, "; "))
	}
	return newest, nil
}

// Save writes both copies.
func (s *Store) Save(ctx context.Context, state State) error {
	s.sequence++
	raw, err := state.marshal(s.sequence)
	if err != nil {
		return err
	}
	s.size.Store(int64(max(len(raw), leastEntryBytes*len(state.Tables))))
	for i, key := range s.keys {
		err := ErrNotHeld
		if s.mayWrite() {
			err = s.cache.Set(ctx, key, raw)
		}
		if err != nil {
			s.keys[0], s.keys[i] = s.keys[i], s.keys[0]
			return err
		}
	}
	return nil
}

const (
	// writtenPerSecond is how many bytes of checkpoints a cache has to take, on average.
	writtenPerSecond = 256 << 10
	// leastEntryBytes is what an entry counts for, however well it packs, since packing takes time too.
	leastEntryBytes = 64
)

// rest is how long the cache is left alone after a Save: no time to speak of for a few tables, and over a second for 10,000.
func (s *Store) rest() time.Duration {
	return time.Duration(s.size.Load()) * time.Duration(len(s.keys)) * time.Second / writtenPerSecond
}
