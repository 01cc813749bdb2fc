package admin

import (
	"context"
	"time"

	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/internal/sink/link"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/resume"
)

// StatusAfter is Status with each table's rate since an earlier one.
func (in Inspector) StatusAfter(ctx context.Context, earlier Status, destinations ...link.Destination) (Status, error) {
	return in.status(ctx, earlier, destinations)
}

// rateOf counts the changes that the checkpoint has passed since an earlier status, and the rows of a snapshot.
func (v *view) rateOf(ctx context.Context, t *resume.Table, now, earlier *Progress, elapsed time.Duration) (*float64, error) {
	if earlier == nil || earlier.Problem != "" || now.Problem != "" {
		return nil, nil
	}
	rows, err := v.countChanges(ctx, t.Instance, earlier.next, now.next.Prev())
	if now.SnapshotRows != nil && earlier.SnapshotRows != nil {
		rows += max(0, now.SnapshotRows.Rows-earlier.SnapshotRows.Rows)
	}
	return new(float64(rows) / elapsed.Seconds()), err
}
