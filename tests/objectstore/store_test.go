package objectstore

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/s3"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestObjectsComeBack(t *testing.T) {
	const key = "a=1/b%20c.txt"
	store := Start(t)
	_, err := store.client.PutObject(t.Context(), &s3.PutObjectInput{Bucket: aws.String(Bucket), Key: aws.String(key), Body: strings.NewReader("hello")})
	require.NoError(t, err)
	assert.Equal(t, []string{key}, store.Keys())
	copied, err := os.ReadFile(filepath.Join(store.Download(), key))
	require.NoError(t, err)
	assert.Equal(t, "hello", string(copied))
}
