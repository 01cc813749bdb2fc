package s3

import (
	"cmp"
	"context"
	"slices"
	"sync/atomic"
	"time"

	"github.com/redpanda-data/benthos/v4/public/service"
	"golang.org/x/sync/errgroup"

	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/internal/awsconf"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/internal/sink"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/internal/sink/link"
)

// parallelRequests bounds the objects of one batch that are encoded and sent at once.
const parallelRequests = 16

// gathering makes objects of megabytes under load, and no more than two a minute for a table without it.
var gathering = link.Gathering{Rows: 100_000, Bytes: 32 << 20, Wait: 30 * time.Second}

type output struct {
	bucket *awsconf.Bucket
	prefix string
	format format
	owners *ownerFiles
	// stopGathering is nil in an inspector.
	stopGathering func()
}

func newOutput(parsed *service.ParsedConfig, log *service.Logger) (*output, error) {
	s, err := parseSettings(parsed)
	if err != nil {
		return nil, err
	}
	o := &output{prefix: s.prefix}
	if s.format == parquetName {
		o.format = parquetFormat(s.compression, log)
	} else if o.format, err = linesFormat(s.compression); err != nil {
		return nil, err
	}
	if o.bucket, err = s.store.Open(s.bucket); err != nil {
		return nil, err
	}
	o.owners = newOwnerFiles(o.bucket, s.prefix, o.format, log)
	return o, nil
}

// Connect checks nothing: every way to ask for a bucket needs more permission than writing does.
func (o *output) Connect(context.Context) error { return nil }

func (o *output) Close(context.Context) error {
	if o.stopGathering != nil {
		o.stopGathering()
	}
	o.bucket.HangUp()
	return nil
}

// WriteBatch stores the messages ahead of the first that it cannot use, and rejects the rest.
func (o *output) WriteBatch(ctx context.Context, batch service.MessageBatch) error {
	sorter := newSorter(o.format)
	var rejection error
	for i, message := range batch {
		if err := sorter.add(message); err != nil {
			rejection = sink.RejectFrom(batch, i, sink.RefuseMessage(message, err))
			break
		}
	}
	if err := o.storeAll(ctx, sorter.objects); err != nil {
		o.owners.forget()
		// A plain error brings the whole batch back, and so the same objects under the same names.
		return err
	}
	return rejection
}

func (o *output) storeAll(ctx context.Context, objects []*object) error {
	if err := inParallel(lastOfEachFolder(objects), func(each *object) error { return o.owners.admit(ctx, each) }); err != nil {
		return err
	}
	// Readers drop old rows once they see a snapshot's end, so the rows that replace those go first.
	for _, endsSnapshot := range []bool{false, true} {
		due := slices.DeleteFunc(slices.Clone(objects), func(each *object) bool { return each.endsSnapshot != endsSnapshot })
		if err := inParallel(due, func(each *object) error { return o.store(ctx, each) }); err != nil {
			return err
		}
	}
	return nil
}

// lastOfEachFolder returns the object with the highest position for each table and input.
func lastOfEachFolder(objects []*object) (last []*object) {
	type writer struct {
		folder string
		input  link.Input
	}
	places := map[writer]int{}
	for _, each := range objects {
		at := writer{folderOf("", each.table), each.input}
		place, known := places[at]
		if !known {
			places[at], last = len(last), append(last, each)
		} else if each.lastPosition > last[place].lastPosition {
			last[place] = each
		}
	}
	return last
}

func (o *output) store(ctx context.Context, object *object) error {
	body, err := object.encode()
	if err != nil {
		return sink.Refuse(object.table, object.firstPosition, err)
	}
	key := object.key(o.prefix, o.format.extension, body)
	if err := o.bucket.Put(ctx, o.bucket.Upload(key, o.format.contentType, body)); err != nil {
		return o.bucket.Explain(awsconf.Uploading, object.table, folderOf(o.prefix, object.table), err)
	}
	return nil
}

// inParallel starts nothing more after a failure. It returns the error of the earliest item, which is the same on every attempt.
func inParallel[Item any](items []Item, do func(Item) error) error {
	errs := make([]error, len(items))
	var failed atomic.Bool
	var group errgroup.Group
	group.SetLimit(parallelRequests)
	for i, item := range items {
		if failed.Load() {
			break
		}
		group.Go(func() error {
			errs[i] = do(item)
			if errs[i] != nil {
				failed.Store(true)
			}
			return nil
		})
	}
	_ = group.Wait() // the errors are in errs
	return cmp.Or(errs...)
}
