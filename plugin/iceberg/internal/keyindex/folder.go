package keyindex

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"sync"
	"time"

	"go.etcd.io/bbolt"
	bolterrors "go.etcd.io/bbolt/errors"
)

// Folder holds the indexes of one output. Only its user may read it, since an index has the values of integer keys.
// It is safe for concurrent use.
type Folder struct {
	parent, name string

	// mu guards the rest, which is set at the first use.
	mu    sync.Mutex
	taken string
	// lock is nil in a temporary folder.
	lock *bbolt.DB
}

// NewFolder touches no disk yet. With no parent, the folder is in the user's cache or else among the temporary files.
func NewFolder(parent, output string) *Folder {
	return &Folder{parent: parent, name: "iceberg-" + fileName(output)}
}

func fileName(name string) string { return fmt.Sprintf("%.8x", sha256.Sum256([]byte(name))) }

// Check fails if the folder could not be made. It leaves nothing behind, since a command may run as another user than the pipeline.
func (f *Folder) Check() error {
	parent := f.parent
	if parent == "" {
		if cache, err := os.UserCacheDir(); err == nil && probe(cache) == nil {
			return nil
		}
		parent = os.TempDir()
	}
	return explain(probe(parent))
}

func probe(folder string) error {
	made, err := os.MkdirTemp(folder, "check")
	if parent := filepath.Dir(folder); errors.Is(err, fs.ErrNotExist) && parent != folder {
		return probe(parent)
	}
	if err != nil {
		return err
	}
	return os.Remove(made)
}

func explain(err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("cannot make a folder for the key index: %w; set index_directory to one that this user may write to", err)
}

func (f *Folder) path(index string) (string, error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.taken == "" {
		if err := f.take(); err != nil {
			return "", explain(err)
		}
	}
	return filepath.Join(f.taken, fileName(index)+".db"), nil
}

// prepare is path for a file that is about to be made. It takes a folder again if someone has removed this one.
func (f *Folder) prepare(index string) (string, error) {
	path, err := f.path(index)
	if err != nil {
		return "", err
	}
	if _, err := os.Stat(filepath.Dir(path)); err == nil {
		return path, nil
	}
	f.Close()
	return f.path(index)
}

func (f *Folder) take() error {
	if f.parent != "" {
		return f.takeIn(f.parent)
	}
	if cache, err := os.UserCacheDir(); err == nil && f.takeIn(filepath.Join(cache, "mssql-cdc")) == nil {
		return nil
	}
	// A service or a container often has no home. A name that could be guessed would not be safe here.
	var err error
	f.taken, err = os.MkdirTemp("", f.name+"-")
	return err
}

// takeIn takes the first folder that no other process has, such as a standby on the same machine.
func (f *Folder) takeIn(parent string) error {
	for n := 1; ; n++ {
		folder := filepath.Join(parent, fmt.Sprint(f.name, "-", n))
		if err := os.MkdirAll(folder, 0o700); err != nil {
			return err
		}
		lock, err := bbolt.Open(filepath.Join(folder, "lock"), 0o600, &bbolt.Options{Timeout: time.Millisecond})
		switch {
		case err == nil:
			f.taken, f.lock = folder, lock
			return nil
		case errors.Is(err, bolterrors.ErrTimeout), errors.Is(err, bolterrors.ErrInvalid):
			// The second is a lock that a power cut has damaged.
		default:
			return err
		}
	}
}

// Close lets another process have the folder, or removes it if it is a temporary one.
func (f *Folder) Close() {
	f.mu.Lock()
	defer f.mu.Unlock()
	switch {
	case f.lock != nil:
		_ = f.lock.Close() // it holds nothing
	case f.taken != "":
		_ = os.RemoveAll(f.taken) // the system clears what is left
	}
	f.taken, f.lock = "", nil
}
