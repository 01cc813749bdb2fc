package batch

import (
	"context"

	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/sqlserver"
)

// Huge reports whether the last rows were so large that no read should run ahead of the one before it.
func (r *RowSize) Huge() bool { return r.bytes.Load() >= sqlserver.HugeRowBytes }

// MayBeHuge is also true before the first row of a source whose values have no limit.
func (r *RowSize) MayBeHuge(source *sqlserver.Source) bool {
	return r.Huge() || r.bytes.Load() == 0 && source.HasLargeColumns()
}

// LastTask lets a planner wait for the last task that it has made. It belongs to the planner's goroutine.
type LastTask struct{ done chan struct{} }

// Next returns the function that a new task must call when it ends.
func (t *LastTask) Next() (ended func()) {
	done := make(chan struct{})
	t.done = done
	return func() { close(done) }
}

// Wait returns at once if there has been no task.
func (t *LastTask) Wait(ctx context.Context) error {
	if t.done == nil {
		return nil
	}
	select {
	case <-t.done:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}
