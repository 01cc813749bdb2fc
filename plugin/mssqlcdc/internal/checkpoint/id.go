package checkpoint

import (
	"bytes"
	"context"
	"errors"
)

// ErrIDChanged tells that the lock which was taken is no longer the checkpoint's.
var ErrIDChanged = errors.New("the cache has lost the checkpoint's id, and another reader has it now")

// Key is Store.Key.
func (k *Keeper) Key() string { return k.store.Key() }

// Identify is Store.Identify.
func (k *Keeper) Identify(ctx context.Context) (string, error) {
	seed, err := k.store.seed(ctx)
	if err != nil {
		return "", err
	}
	k.mu.Lock()
	defer k.mu.Unlock()
	k.seed, k.id = seed, k.store.idOf(seed)
	return k.id, nil
}

// ID returns what Identify has last found, or "".
func (k *Keeper) ID() string {
	k.mu.Lock()
	defer k.mu.Unlock()
	return k.id
}

// KeepID puts the id and the checkpoint back if the cache has lost the id, and reports whether it did. A process
// that has made a new id since is still waiting, and gives way. If one has begun to read, KeepID returns ErrIDChanged.
func (k *Keeper) KeepID(ctx context.Context) (restored bool, err error) {
	k.mu.Lock()
	seed := k.seed
	k.mu.Unlock()
	key := k.store.key + IDSuffix
	found, exists, err := k.store.cache.Get(ctx, key)
	// An empty file is one that `check` is writing again.
	if err != nil || exists && (len(found) == 0 || bytes.Equal(found, seed)) {
		return false, err
	}

	k.saving.Lock()
	defer k.saving.Unlock()
	stored, err := k.store.Load(ctx)
	if err != nil {
		return false, err
	}
	k.mu.Lock()
	ours := k.isOurs(stored)
	k.mu.Unlock()
	if !ours {
		return false, ErrIDChanged
	}
	if err := k.store.cache.Set(ctx, key, seed); err != nil {
		return false, err
	}
	k.saved = nil
	signal(k.wake)
	return true, nil
}
