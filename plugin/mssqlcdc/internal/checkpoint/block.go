package checkpoint

import (
	"context"
	"encoding/json"
	"time"
)

// blockSuffix cannot end another checkpoint's key, in which = is escaped.
const blockSuffix = "=blocked"

// Block is what a reader stores beside its checkpoint while the output takes nothing. The zero Block is none.
type Block struct {
	// Tenure is the reader's. A reader that is killed leaves its Block behind, and this tells it from a successor's.
	Tenure   int64     `json:"tenure"`
	Table    string    `json:"table,omitempty"`
	Position string    `json:"position"`
	Since    time.Time `json:"since"`
	Reason   string    `json:"reason"`
	// Final tells that the run has ended because of it.
	Final bool `json:"ended_the_run"`
}

// SaveBlock replaces the stored Block.
func (s *Store) SaveBlock(ctx context.Context, block Block) error {
	raw, err := json.Marshal(block)
	if err != nil {
		return err
	}
	return s.cache.Set(ctx, s.key+blockSuffix, raw)
}

// LoadBlock returns nil unless the last writer of a stored state has left a Block. That reader may be gone by now.
func (s *Store) LoadBlock(ctx context.Context, stored State) (*Block, error) {
	raw, _, err := s.cache.Get(ctx, s.key+blockSuffix)
	if err != nil {
		return nil, s.unreadable(err)
	}
	var block Block
	// A value that is missing or torn is no block. A live reader writes it again.
	intact := json.Unmarshal(raw, &block) == nil
	if !intact || block.Reason == "" || block.Tenure != stored.Tenure {
		return nil, nil
	}
	return &block, nil
}
