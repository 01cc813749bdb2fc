package change

import "context"

// Tenure is one reader's time as the only one of a checkpoint. Each message's
// context carries it, so that an output can refuse the late batch of a reader that has been replaced.
type Tenure struct {
	// Checkpoint is the id that all readers of one checkpoint share.
	Checkpoint string
	// Number is higher for each reader that takes over.
	Number int64
}

type tenureKey struct{}

// WithTenure returns a context that carries the tenure.
func WithTenure(ctx context.Context, tenure Tenure) context.Context {
	return context.WithValue(ctx, tenureKey{}, tenure)
}

// TenureOf returns the tenure in a message's context. A message that has been through a disk or a network has none.
func TenureOf(ctx context.Context) (Tenure, bool) {
	tenure, ok := ctx.Value(tenureKey{}).(Tenure)
	return tenure, ok
}
