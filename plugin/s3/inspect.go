package s3

import (
	"cmp"
	"context"
	"path"

	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/internal/awsconf"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/internal/sink"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/internal/sink/link"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/change"
)

// Check tries an upload that the store cannot keep, and reads each table's owner file.
func (o *output) Check(ctx context.Context, owner link.Owner, tables []change.Table) ([]link.Refusal, error) {
	if err := sink.CheckEnvelopes(tables); err != nil {
		return nil, err
	}
	folder := o.prefix
	if len(tables) > 0 {
		// The grant may be for less than the prefix.
		folder = folderOf(o.prefix, &tables[0])
	}
	if err := o.bucket.Probe(ctx, path.Join(folder, "_check")); err != nil {
		return nil, o.bucket.Explain(awsconf.Uploading, nil, folder, err)
	}

	type finding struct {
		table *change.Table
		err   error
	}
	findings := make([]*finding, len(tables))
	for i := range tables {
		findings[i] = &finding{table: &tables[i]}
	}
	err := inParallel(findings, func(f *finding) error {
		f.err = cmp.Or(o.checkColumns(f.table), o.checkOwner(ctx, owner, f.table))
		if f.err != nil && !sink.RefusalOf(f.err).Lasting {
			return f.err
		}
		return nil
	})
	if err != nil {
		return nil, err
	}
	var refusals []link.Refusal
	for _, f := range findings {
		if f.err != nil {
			refusals = append(refusals, sink.RefusalOf(f.err))
		}
	}
	return refusals, nil
}

func (o *output) checkColumns(table *change.Table) error {
	if o.format.name != parquetName {
		return nil
	}
	for _, column := range table.Columns {
		if err := checkColumnName(table, column.Name); err != nil {
			return sink.Refuse(table, "", err)
		}
	}
	return nil
}

func (o *output) checkOwner(ctx context.Context, owner link.Owner, table *change.Table) error {
	held, err := o.owners.read(ctx, table)
	if held == nil {
		return err
	}
	// Only a running input can tell whether the other checkpoint has a reader.
	notReading := func(context.Context, string) (bool, error) { return false, nil }
	return o.owners.refuseForeign(ctx, table, *held, sink.Claimant{Owner: owner, IsReading: notReading})
}
