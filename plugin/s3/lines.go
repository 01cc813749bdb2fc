package s3

import (
	"bytes"
	"fmt"
	"io"

	"github.com/klauspost/compress/gzip"
	"github.com/klauspost/compress/zstd"
	"github.com/redpanda-data/benthos/v4/public/service"

	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/internal/sink/lines"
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
	f.name = linesName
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

// linesFile has each message on a line: as it is, and for a table without a key with its tally.
type linesFile struct {
	bodies   [][]byte
	compress compressor
}

func (f *linesFile) add(_ *change.Event, counts tally, message *service.Message) error {
	body, err := message.AsBytes()
	if err != nil {
		return err
	}
	if counts != (tally{}) {
		body = counts.addTo(body)
	}
	f.bodies = append(f.bodies, body)
	return nil
}

func (f *linesFile) encode() ([]byte, error) { return f.compress(lines.Join(f.bodies)) }
