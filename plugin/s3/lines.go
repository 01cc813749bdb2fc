package s3

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io"

	"github.com/klauspost/compress/gzip"
	"github.com/klauspost/compress/zstd"

	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/change"
)

// compressor returns the bytes of an object.
type compressor func(text []byte) ([]byte, error)

func linesFormat(compression string) (format, error) {
	var f format
	var compress compressor
	switch compression {
	case "none":
		f, compress = format{extension: ".jsonl", contentType: "application/x-ndjson"}, func(text []byte) ([]byte, error) { return text, nil }
	case "auto", "gzip":
		f, compress = format{extension: ".jsonl.gz", contentType: "application/gzip"}, gzipped
	case "zstd":
		encoder, err := zstd.NewWriter(io.Discard, zstd.WithEncoderLevel(zstd.SpeedFastest))
		if err != nil {
			return f, err
		}
		f = format{extension: ".jsonl.zst", contentType: "application/zstd"}
		compress = func(text []byte) ([]byte, error) { return encoder.EncodeAll(text, nil), nil }
	default:
		return f, fmt.Errorf("%s: JSON lines take none, gzip or zstd, not %q", fieldCompression, compression)
	}
	f.newFile = func(*change.Table) file { return &linesFile{compress: compress} }
	return f, nil
}

func gzipped(text []byte) ([]byte, error) {
	var packed bytes.Buffer
	writer, err := gzip.NewWriterLevel(&packed, gzip.BestSpeed)
	if err != nil {
		return nil, err
	}
	if _, err := writer.Write(text); err != nil {
		return nil, err
	}
	err = writer.Close()
	return packed.Bytes(), err
}

// linesFile has each message as it is, on a line.
type linesFile struct {
	lines    [][]byte
	compress compressor
}

func (f *linesFile) add(_ change.TextEvent, body []byte) error {
	// A processor may have indented the message.
	if bytes.IndexByte(body, '\n') >= 0 {
		var line bytes.Buffer
		if err := json.Compact(&line, body); err != nil {
			return err
		}
		body = line.Bytes()
	}
	f.lines = append(f.lines, body)
	return nil
}

func (f *linesFile) encode() ([]byte, error) {
	// The empty element ends the last line.
	return f.compress(bytes.Join(append(f.lines, nil), []byte{'\n'}))
}
