package checkpoint

import (
	"context"
	"errors"
	"fmt"
	"net/url"
	"strings"

	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/stop"
)

// CopySuffix makes the second copy's key from the first's.
const CopySuffix = ".copy"

// Cache is where checkpoints are kept.
type Cache interface {
	Get(ctx context.Context, key string) (value []byte, found bool, err error)
	Set(ctx context.Context, key string, value []byte) error
}

// Store keeps two copies of one checkpoint, because a write to a file can be
// torn. It is not safe for concurrent use.
type Store struct {
	cache Cache
	label string
	// keys are in the order of writing: the damaged or older copy goes first, so that a good one always exists.
	keys     [2]string
	sequence uint64
}

// NewStore returns the store for a key in the cache that the config calls label.
func NewStore(cache Cache, label, key string) *Store {
	// The file cache takes a key for a path.
	key = url.QueryEscape(key)
	return &Store{cache: cache, label: label, keys: [2]string{key, key + CopySuffix}}
}

// String names the checkpoint in errors.
func (s *Store) String() string {
	first, second := min(s.keys[0], s.keys[1]), max(s.keys[0], s.keys[1])
	return fmt.Sprintf("the checkpoint in the cache %q (keys %s and %s)", s.label, first, second)
}

// Load returns the newer readable copy, or a State without tables if nothing was ever stored.
func (s *Store) Load(ctx context.Context) (State, error) {
	var newest State
	var newestKey string
	var damage []string
	for _, key := range s.keys {
		raw, found, err := s.cache.Get(ctx, key)
		if err != nil {
			return State{}, stop.Faultf("cannot read %s: %v. Check the cache resource's settings and permissions.", s, err)
		}
		if !found {
			continue
		}
		switch state, sequence, err := unmarshal(raw); {
		case errors.Is(err, errNewer):
			return State{}, stop.Faultf("%s was %v. Upgrade this program, or choose another checkpoint_key.", s, err)
		case err != nil:
			damage = append(damage, fmt.Sprintf("%s: %v", key, err))
		case newest.Tables == nil || sequence > s.sequence:
			newest, newestKey, s.sequence = state, key, sequence
		}
	}
	if newestKey == s.keys[0] {
		s.keys[0], s.keys[1] = s.keys[1], s.keys[0]
	}
	if newest.Tables == nil && damage != nil {
		return State{}, stop.Lossf("%s is damaged (%s), so it is unknown which changes were delivered. "+
			"Put back a backup of it, or delete both keys to begin again at start_from.", s, strings.Join(damage, "; "))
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
	for i, key := range s.keys {
		if err := s.cache.Set(ctx, key, raw); err != nil {
			s.keys[0], s.keys[i] = s.keys[i], s.keys[0]
			return fmt.Errorf("cannot write %s: %w", s, err)
		}
	}
	return nil
}

// Prove saves state and reads it back, since some caches accept a value and keep nothing.
func (s *Store) Prove(ctx context.Context, state State) error {
	if err := s.Save(ctx, state); err != nil {
		return stop.Faultf("%v. Check the cache resource: the directory of a file cache must exist and be writable.", err)
	}
	loaded, err := s.Load(ctx)
	if err == nil && loaded.Tables == nil {
		return stop.Faultf("%s is gone right after it was written. Set checkpoint_cache to a cache that keeps its values, such as file.", s)
	}
	return err
}
