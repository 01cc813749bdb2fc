package link

import (
	"crypto/sha256"
	"encoding/hex"
	"strings"
	"time"
)

// StreamResources is the part of Benthos's service.Resources through which an output asks something of its stream's input.
// An output asks when it is built, and an input looks when it connects, which is later.
type StreamResources interface {
	GetGeneric(key any) (value any, found bool)
	SetGeneric(key, value any)
}

// streamOf tells the pipelines of streams mode apart. Bento has no StreamID, and none of the outputs that ask.
func streamOf(resources StreamResources) string {
	if named, ok := resources.(interface{ StreamID() string }); ok {
		return named.StreamID()
	}
	return ""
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
	resources.SetGeneric(gatheringKey{streamOf(resources)}, gathering)
}

// GatheringOf returns what the stream's output has asked for.
func GatheringOf(resources StreamResources) Gathering {
	asked, _ := resources.GetGeneric(gatheringKey{streamOf(resources)})
	gathering, _ := asked.(Gathering)
	return gathering
}

// MetaOrigin is the metadata that holds an Origin. The context would not do: behind
// a processor that drops or splits messages, Benthos gives each the context of another.
const MetaOrigin = "cdc_origin"

// Origin tells a change from every other of its table, whatever processors have made of the message.
// Messages that they have made of one change share it.
type Origin string

// NewOrigin takes the key object where rows share a position, in snapshots and net windows, and else nil.
// The checkpoint's id goes into the key's hash so that nobody can find a masked key by trying values.
func NewOrigin(position string, key []byte, checkpoint string) Origin {
	if len(key) == 0 {
		return Origin(position)
	}
	sum := sha256.Sum256(append([]byte(checkpoint), key...))
	return Origin(position + "-" + hex.EncodeToString(sum[:16]))
}

// Position returns the change's position.
func (o Origin) Position() string {
	position, _, _ := strings.Cut(string(o), "-")
	return position
}

type originsWantedKey struct{}

// AskForOrigins makes the config's inputs attach an Origin to each message. That takes time, so they do not unasked.
func AskForOrigins(resources StreamResources) { resources.SetGeneric(originsWantedKey{}, true) }

// WantsOrigins reports whether an output has called AskForOrigins.
func WantsOrigins(resources StreamResources) bool {
	_, asked := resources.GetGeneric(originsWantedKey{})
	return asked
}

// OriginOf returns a message's origin, which is empty if it is another input's or a processor has removed it.
func OriginOf(message interface {
	MetaGet(key string) (string, bool)
}) Origin {
	origin, _ := message.MetaGet(MetaOrigin)
	return Origin(origin)
}
