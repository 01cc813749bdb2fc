package command

import (
	"fmt"
	"os"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestSecretFromAPipeCanBeUsedTwice(t *testing.T) {
	reader, writer, err := os.Pipe()
	require.NoError(t, err)
	defer reader.Close()
	_, err = writer.WriteString(" secret \n")
	require.NoError(t, err)
	require.NoError(t, writer.Close())

	env := &environment{fromEnvFiles: map[string]string{"PIPED_FILE": fmt.Sprint("/dev/fd/", reader.Fd())}}
	for range 2 {
		value, _ := env.lookUp("PIPED")
		require.NoError(t, env.failed())
		require.Equal(t, " secret ", value)
	}
}
