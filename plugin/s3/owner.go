package s3

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"path"
	"sync"
	"time"

	"github.com/aws/aws-sdk-go-v2/service/s3"
	"github.com/redpanda-data/benthos/v4/public/service"

	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/internal/awsconf"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/internal/sink"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/internal/sink/link"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/change"
)

const (
	// claimLifetime is how long a pipeline may go on writing to a folder that has been handed to another.
	claimLifetime = time.Minute
	// epochDigits is the length of the start of a position that rises with a restore of the source.
	epochDigits = 4
)

// claim is the content of a table's owner file, which says whose changes its folder holds.
// No object is ever overwritten by other rows, but a query would mix those of two pipelines, and one's snapshot would hide the other's.
type claim struct {
	Checkpoint string `json:"checkpoint"`
	Key        string `json:"checkpoint_key"`
	Server     string `json:"server"`
	Database   string `json:"database"`
	// Epoch is the highest in the folder. A new checkpoint counts from 0 again.
	Epoch string `json:"epoch"`
}

func claimOf(owner link.Owner, position string) claim {
	return claim{owner.Checkpoint, owner.Key, owner.Server, owner.Database, position[:min(epochDigits, len(position))]}
}

func (c claim) owner() link.Owner {
	return link.Owner{Checkpoint: c.Checkpoint, Key: c.Key, Server: c.Server, Database: c.Database}
}

// ownerFiles keeps a second pipeline out of a table's folder.
type ownerFiles struct {
	bucket *awsconf.Bucket
	prefix string
	// name starts with _, so that Spark, pyarrow and Athena pass over it. Each format has its own, as each has its own readers.
	name       string
	log        *service.Logger
	warnUnseen func()

	// mu guards checked, which is keyed by the file's key, and epochs.
	mu      sync.Mutex
	checked map[string]checkedClaim
	// epochs has the highest that has come. A batch of a lower one is late, or is sent again.
	epochs map[writerKey]string
}

// writerKey is an owner file's key, and a checkpoint that writes beside it.
type writerKey struct{ key, checkpoint string }

type checkedClaim struct {
	claim claim
	until time.Time
}

func newOwnerFiles(b *awsconf.Bucket, prefix string, f format, log *service.Logger) *ownerFiles {
	name := "_owner-" + f.name
	return &ownerFiles{bucket: b, prefix: prefix, name: name, log: log, checked: map[string]checkedClaim{}, epochs: map[writerKey]string{}, warnUnseen: sync.OnceFunc(func() {
		log.Warnf("The login may not read or write a table's %s file, so a second pipeline that writes to the same folder goes unnoticed. "+
			"Grant s3:GetObject and s3:PutObject on %s.", name, b.URL(path.Join(prefix, "*", name)))
	})}
}

func (f *ownerFiles) keyOf(table *change.Table) string {
	return path.Join(folderOf(f.prefix, table), f.name)
}

// admit refuses an object whose folder is another pipeline's, and claims a folder that is nobody's.
func (f *ownerFiles) admit(ctx context.Context, o *object) error {
	if o.input == nil {
		return nil
	}
	key, own := f.keyOf(o.table), claimOf(o.input.Owner(), o.lastPosition)
	f.mu.Lock()
	writer := writerKey{key, own.Checkpoint}
	own.Epoch = max(own.Epoch, f.epochs[writer])
	f.epochs[writer] = own.Epoch
	known := f.checked[key]
	f.mu.Unlock()
	if known.claim == own && time.Now().Before(known.until) {
		return nil
	}
	if err := f.claimFolder(ctx, o, own); err != nil {
		return err
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	f.checked[key] = checkedClaim{own, time.Now().Add(claimLifetime)}
	return nil
}

// forget makes the next batch look again. A grant that mends a failed upload may also show an owner file.
func (f *ownerFiles) forget() {
	f.mu.Lock()
	defer f.mu.Unlock()
	clear(f.checked)
}

func (f *ownerFiles) claimFolder(ctx context.Context, o *object, own claim) error {
	held, err := f.read(ctx, o.table)
	if err != nil {
		return err
	}
	if held == nil {
		created, err := f.create(ctx, o.table, own)
		if created || err != nil {
			return err
		}
		if held, err = f.read(ctx, o.table); err != nil {
			return err
		}
	}
	if held == nil {
		f.warnUnseen()
		return nil
	}
	if held.Checkpoint != own.Checkpoint {
		if err := f.checkTakeover(ctx, o, *held, own); err != nil {
			return err
		}
	}
	if own.Epoch < held.Epoch {
		return sink.Refuse(o.table, "", fmt.Errorf("%s has rows at higher positions than this checkpoint has reached, as after a lost or restored cache, "+
			"so queries would prefer them to the new ones; move that folder away, or choose another %s", f.bucket.URL(folderOf(f.prefix, o.table)), fieldPrefix))
	}
	if own == *held {
		return nil
	}
	if err := f.bucket.Put(ctx, f.upload(o.table, own)); err != nil {
		return f.explain(o.table, err)
	}
	return nil
}

func (f *ownerFiles) checkTakeover(ctx context.Context, o *object, held, own claim) error {
	if err := f.refuseForeign(ctx, o.table, held, sink.Claimant{Owner: own.owner(), IsReading: o.input.IsReading}); err != nil {
		return err
	}
	if !o.table.Stream.FromSnapshot && own.Epoch >= held.Epoch {
		f.log.Warnf("%s: a new checkpoint goes on in its folder without a snapshot, so changes may be missing between the old one's and these.", o.table)
	}
	return nil
}

func (f *ownerFiles) refuseForeign(ctx context.Context, table *change.Table, held claim, claimant sink.Claimant) error {
	// A history needs no snapshot to be taken over: a replay with a memory cache has a new checkpoint each time.
	claimant.FromSnapshot = true
	_, err := sink.Holder{Owner: held.owner()}.Claim(ctx, claimant)
	if _, foreign := errors.AsType[*sink.ForeignError](err); foreign {
		return sink.Refuse(table, "", fmt.Errorf("%w. Give this one its own %s. To hand the table over, stop the other and delete %s, "+
			"or the whole folder if its rows are of another server", err, fieldPrefix, f.bucket.URL(f.keyOf(table))))
	}
	if err != nil {
		return sink.Fail(table, "", err)
	}
	return nil
}

// read returns nil if there is no file, or the login may not see it. AWS tells those apart only to a login that may list the bucket.
func (f *ownerFiles) read(ctx context.Context, table *change.Table) (*claim, error) {
	text, err := f.bucket.Get(ctx, f.keyOf(table))
	switch awsconf.HTTPStatus(err) {
	case http.StatusNotFound, http.StatusForbidden, http.StatusMethodNotAllowed:
		return nil, nil
	}
	if err != nil {
		return nil, f.explain(table, err)
	}
	held := new(claim)
	if err := json.Unmarshal(text, held); err != nil || held.Checkpoint == "" {
		return nil, sink.Refuse(table, "", fmt.Errorf("%s is damaged; if no other pipeline writes that folder, delete the file", f.bucket.URL(f.keyOf(table))))
	}
	return held, nil
}

// create reports false if there is a file already, or the login may not write it.
func (f *ownerFiles) create(ctx context.Context, table *change.Table, own claim) (bool, error) {
	upload := f.upload(table, own)
	upload.IfNoneMatch = new("*")
	err := f.bucket.Put(ctx, upload)
	if awsconf.HTTPStatus(err) == http.StatusNotImplemented {
		// This store has no conditional writes. Of two pipelines that start together, one is refused at its next look.
		err = f.bucket.Put(ctx, f.upload(table, own))
	}
	switch {
	case err == nil:
		return true, nil
	case awsconf.HTTPStatus(err) == http.StatusPreconditionFailed, awsconf.ErrorCode(err) == "AccessDenied":
		return false, nil
	}
	return false, f.explain(table, err)
}

func (f *ownerFiles) upload(table *change.Table, own claim) *s3.PutObjectInput {
	text, _ := json.Marshal(own) // strings cannot fail
	return f.bucket.Upload(f.keyOf(table), "application/json", append(text, '\n'))
}

func (f *ownerFiles) explain(table *change.Table, err error) error {
	return f.bucket.Explain(awsconf.Uploading, table, folderOf(f.prefix, table), err)
}
