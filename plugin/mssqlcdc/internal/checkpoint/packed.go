package checkpoint

import (
	"bytes"
	"compress/gzip"
	"encoding/json"
	"io"
)

const (
	// mostPlainTables is how many entries stay readable. More are packed, which takes an entry from 300 bytes to about 30.
	mostPlainTables = 32
	// mostUnpackedBytes keeps a damaged value from filling the memory. It is enough for half a million tables.
	mostUnpackedBytes = 256 << 20
)

func pack(tables []storedTable) ([]byte, error) {
	var packed bytes.Buffer
	writer := gzip.NewWriter(&packed)
	// Encoded as one list, 10,000 entries would take a buffer of 16 MB.
	encoder, separator := json.NewEncoder(writer), "["
	for i := range tables {
		_, _ = io.WriteString(writer, separator) // the writer keeps its error
		if err := encoder.Encode(&tables[i]); err != nil {
			return nil, err
		}
		separator = ","
	}
	_, _ = io.WriteString(writer, "]")
	err := writer.Close()
	return packed.Bytes(), err
}

func unpack(packed []byte) (tables []storedTable, err error) {
	reader, err := gzip.NewReader(bytes.NewReader(packed))
	if err != nil {
		return nil, err
	}
	// Only reading to the end checks the sum.
	text, err := io.ReadAll(io.LimitReader(reader, mostUnpackedBytes))
	if err != nil {
		return nil, err
	}
	err = json.Unmarshal(text, &tables)
	return tables, err
}
