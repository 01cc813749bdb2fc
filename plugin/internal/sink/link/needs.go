package link

import (
	"context"
	"time"
)

// StreamResources is the part of Benthos's service.Resources through which an output asks something of its stream's input.
// An output asks when it is built, and an input looks when it connects, which is later.
type StreamResources interface {
	StreamID() string
	GetGeneric(key any) (value any, found bool)
	SetGeneric(key, value any)
}

// Gathering is the batch that an output wants where the input's config does not say. The zero value asks for nothing.
// An output cannot gather for itself: the input sends no batch until the one before it is acknowledged.
type Gathering struct {
	Rows, Bytes int
	Wait        time.Duration
}

type gatheringKey struct{ stream string }

// AskToGather sets the stream's Gathering.
func AskToGather(resources StreamResources, gathering Gathering) {
	resources.SetGeneric(gatheringKey{resources.StreamID()}, gathering)
}

// GatheringOf returns what the stream's output has asked for.
func GatheringOf(resources StreamResources) Gathering {
	asked, _ := resources.GetGeneric(gatheringKey{resources.StreamID()})
	gathering, _ := asked.(Gathering)
	return gathering
}

// Origin tells a change from every other of its table, whatever processors have made of the message.
type Origin struct {
	Position string
	// Key is the key object where rows share a position, in snapshots and net windows. It holds values, so it is never logged.
	Key []byte
}

type (
	originKey        struct{}
	originsWantedKey struct{}
)

// AskForOrigins makes the config's inputs attach an Origin to each message. That takes time, so they do not unasked.
func AskForOrigins(resources StreamResources) { resources.SetGeneric(originsWantedKey{}, true) }

// WantsOrigins reports whether an output has called AskForOrigins.
func WantsOrigins(resources StreamResources) bool {
	_, asked := resources.GetGeneric(originsWantedKey{})
	return asked
}

// WithOrigin returns a context that carries the origin.
func WithOrigin(ctx context.Context, origin *Origin) context.Context {
	return context.WithValue(ctx, originKey{}, origin)
}

// OriginOf returns the origin in a message's context, or nil. Messages that a processor has made of one change share it.
func OriginOf(ctx context.Context) *Origin {
	origin, _ := ctx.Value(originKey{}).(*Origin)
	return origin
}
