package stored

import (
	"bytes"
	"compress/gzip"
	"encoding/base64"
	"io"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

var packedTables = regexp.MustCompile(`"tables_gzip":"([^"]+)"`)

// withPlainTables returns a checkpoint as it would be without packing.
func withPlainTables(t *testing.T, checkpoint string) string {
	packed := packedTables.FindStringSubmatch(checkpoint)
	if packed == nil {
		return checkpoint
	}
	return strings.Replace(checkpoint, packed[0], `"tables":`+unpack(t, packed[1]), 1)
}

func unpack(t *testing.T, packed string) string {
	reader, err := gzip.NewReader(base64.NewDecoder(base64.StdEncoding, strings.NewReader(packed)))
	require.NoError(t, err)
	text, err := io.ReadAll(reader)
	require.NoError(t, err)
	return string(text)
}

func pack(t *testing.T, text string) string {
	var packed bytes.Buffer
	writer := gzip.NewWriter(&packed)
	_, err := io.WriteString(writer, text)
	require.NoError(t, err)
	require.NoError(t, writer.Close())
	return base64.StdEncoding.EncodeToString(packed.Bytes())
}
