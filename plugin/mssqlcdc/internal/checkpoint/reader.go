package checkpoint

import (
	"context"
	"encoding/json"
	"time"
)

// readerSuffix cannot end another checkpoint's key, in which = is escaped.
const readerSuffix = "=reader"

// Reader is what the last process to hold the lock has said about itself, for the status command.
type Reader struct {
	Host    string    `json:"host"`
	Process int       `json:"process"`
	Since   time.Time `json:"since"`
	// LastError is the last that ended a session, lost the lock or stopped the input.
	LastError   string    `json:"last_error,omitempty"`
	LastErrorAt time.Time `json:"last_error_at,omitzero"`
}

// SaveReader replaces the stored Reader.
func (s *Store) SaveReader(ctx context.Context, reader Reader) error {
	raw, err := json.Marshal(reader)
	if err != nil {
		return err
	}
	return s.cache.Set(ctx, s.key+readerSuffix, raw)
}

// LoadReader returns the zero Reader if none is stored, or if it is being written.
func (s *Store) LoadReader(ctx context.Context) (reader Reader, err error) {
	raw, _, err := s.cache.Get(ctx, s.key+readerSuffix)
	if err != nil {
		return reader, s.unreadable(err)
	}
	if json.Unmarshal(raw, &reader) != nil {
		reader = Reader{}
	}
	return reader, nil
}
