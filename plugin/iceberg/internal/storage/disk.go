package storage

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"runtime"

	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/internal/sink"
)

// disk lets the group read its files, since the catalog and the engines may run as other users.
type disk struct{}

func (disk) write(_ context.Context, path string, body []byte) error {
	folder := filepath.Dir(path)
	return explain("writing to", folder, func() error {
		if err := makeFolder(folder); err != nil {
			return err
		}
		file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o640)
		if err != nil {
			return err
		}
		defer file.Close()
		if _, err := file.Write(body); err != nil {
			return err
		}
		if err := file.Sync(); err != nil {
			return err
		}
		return syncFolder(folder)
	}())
}

func makeFolder(folder string) error {
	if _, err := os.Stat(folder); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	if err := makeFolder(filepath.Dir(folder)); err != nil {
		return err
	}
	if err := os.MkdirAll(folder, 0o750); err != nil {
		return err
	}
	return syncFolder(filepath.Dir(folder))
}

// syncFolder makes the names in a folder outlast a power cut. Windows cannot open a folder for that.
func syncFolder(folder string) error {
	if runtime.GOOS == "windows" {
		return nil
	}
	opened, err := os.Open(folder)
	if err != nil {
		return err
	}
	defer opened.Close()
	return opened.Sync()
}

func (disk) read(_ context.Context, path string) ([]byte, error) {
	body, err := os.ReadFile(path)
	return body, explain("reading", path, err)
}

func (disk) readAt(_ context.Context, path string, into []byte, offset int64) error {
	file, err := os.Open(path)
	if err == nil {
		defer file.Close()
		_, err = file.ReadAt(into, offset)
	}
	return explain("reading", path, err)
}

func (disk) list(_ context.Context, folder string) (names []string, _ error) {
	entries, err := os.ReadDir(folder)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	for _, entry := range entries {
		names = append(names, entry.Name())
	}
	return names, explain("listing", folder, err)
}

func (disk) remove(_ context.Context, path string) error {
	if err := os.Remove(path); !errors.Is(err, fs.ErrNotExist) {
		return explain("removing", path, err)
	}
	return nil
}

func (d disk) probe(ctx context.Context, folder string) error {
	file, err := os.CreateTemp(folder, "_check")
	if parent := filepath.Dir(folder); errors.Is(err, fs.ErrNotExist) && parent != folder {
		return d.probe(ctx, parent)
	}
	if err == nil {
		err = errors.Join(file.Close(), os.Remove(file.Name()))
	}
	return explain("writing to", folder, err)
}

// explain names the place once. The error's own path has a random name, which would make each attempt's error differ from the last.
func explain(doing, place string, err error) error {
	if err == nil {
		return nil
	}
	if withPath, ok := errors.AsType[*fs.PathError](err); ok {
		err = withPath.Err
	}
	return sink.Refuse(nil, "", fmt.Errorf("%s %s: %w; check that the table's folder is on this machine, has room and is open to this user", doing, place, err))
}
