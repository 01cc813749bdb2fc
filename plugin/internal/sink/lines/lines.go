// Package lines appends whole lines to local files.
package lines

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"runtime"
	"sync"
)

// Add appends a message and a newline to a text. JSON that a processor has indented becomes one line.
func Add(text, message []byte) []byte {
	if bytes.IndexByte(message, '\n') >= 0 {
		var compact bytes.Buffer
		if json.Compact(&compact, message) == nil {
			message = compact.Bytes()
		}
	}
	return append(append(text, bytes.TrimSuffix(message, []byte{'\n'})...), '\n')
}

// Join returns the lines of many messages. It knows their size first, since growing a long text copies it five times over.
func Join(messages [][]byte) []byte {
	size := len(messages)
	for _, message := range messages {
		size += len(message)
	}
	text := make([]byte, 0, size)
	for _, message := range messages {
		text = Add(text, message)
	}
	return text
}

// appending guards the ends of all files. Two outputs may name the same one, and each cuts off what it could not finish.
var appending sync.Mutex

// Append adds lines to a file, which it creates with its directories, and syncs them to disk.
// If that fails, as on a full disk, the file keeps none of them.
func Append(path string, text []byte, mode fs.FileMode) error {
	appending.Lock()
	defer appending.Unlock()
	if err := appendAndSync(path, text, mode); err != nil {
		return fmt.Errorf("%w; check the path, its permissions and the free space", err)
	}
	return nil
}

func appendAndSync(path string, text []byte, mode fs.FileMode) error {
	if err := makeDirectory(filepath.Dir(path)); err != nil {
		return err
	}
	file, err := os.OpenFile(path, os.O_CREATE|os.O_RDWR|os.O_APPEND, mode)
	if err != nil {
		return err
	}
	defer file.Close()
	info, err := file.Stat()
	if err != nil {
		return err
	}
	if !info.Mode().IsRegular() {
		return notRegular(path)
	}
	size, err := endLastLine(file, info.Size())
	if err != nil {
		return err
	}
	_, err = file.Write(text)
	if err == nil {
		err = file.Sync()
	}
	if err == nil && size == 0 {
		err = syncDirectory(filepath.Dir(path))
	}
	if err != nil {
		return errors.Join(err, os.Truncate(path, size))
	}
	return nil
}

func notRegular(path string) error {
	return fmt.Errorf("%s is not a regular file, so it cannot be synced to disk", path)
}

// endLastLine makes a file end with a whole line, and returns its size then. Half a JSON
// message is what a crash has left of a batch that comes again, so it goes. Other text stays.
func endLastLine(file *os.File, size int64) (int64, error) {
	tail, err := unendedLine(file, size)
	if err != nil || len(tail) == 0 {
		return size, err
	}
	// After a power cut, what was never written can read as zeros.
	startsAsMessage := tail[0] == '{' || tail[0] == 0
	if startsAsMessage && !json.Valid(tail) {
		size -= int64(len(tail))
		return size, os.Truncate(file.Name(), size)
	}
	_, err = file.Write([]byte{'\n'})
	return size + 1, err
}

// unendedLine returns what follows a file's last newline.
func unendedLine(file *os.File, size int64) ([]byte, error) {
	for length := min(size, 1); ; length = min(size, 16*length) {
		tail := make([]byte, length)
		if _, err := file.ReadAt(tail, size-length); err != nil {
			return nil, err
		}
		newline := bytes.LastIndexByte(tail, '\n')
		if newline >= 0 || length == size {
			return tail[newline+1:], nil
		}
	}
}

// makeDirectory is os.MkdirAll, with each new name synced to disk.
func makeDirectory(path string) error {
	existing := nearestExisting(path)
	if err := os.MkdirAll(path, 0o777); err != nil {
		return err
	}
	for ; path != existing; path = filepath.Dir(path) {
		if err := syncDirectory(filepath.Dir(path)); err != nil {
			return err
		}
	}
	return nil
}

// nearestExisting returns the path or, if that is missing, its first parent that is not.
func nearestExisting(path string) string {
	for {
		_, err := os.Stat(path)
		if !errors.Is(err, fs.ErrNotExist) || path == filepath.Dir(path) {
			return path
		}
		path = filepath.Dir(path)
	}
}

func syncDirectory(path string) error {
	if runtime.GOOS == "windows" {
		return nil // it cannot sync a directory, and journals new names itself
	}
	directory, err := os.Open(path)
	if err != nil {
		return err
	}
	defer directory.Close()
	return directory.Sync()
}

// Check reports whether Append could write the file, and leaves nothing behind.
func Check(path string) error {
	if err := tryToWrite(filepath.Clean(path)); err != nil {
		return fmt.Errorf("%s cannot be written: %w; check the path and its permissions", path, err)
	}
	return nil
}

func tryToWrite(path string) error {
	existing := nearestExisting(path)
	if existing != path {
		probe, err := os.CreateTemp(existing, ".check")
		if err != nil {
			return err
		}
		return errors.Join(probe.Close(), os.Remove(probe.Name()))
	}
	info, err := os.Stat(path)
	if err != nil {
		return err
	}
	if !info.Mode().IsRegular() {
		return notRegular(path)
	}
	file, err := os.OpenFile(path, os.O_RDWR, 0)
	if err != nil {
		return err
	}
	return file.Close()
}
