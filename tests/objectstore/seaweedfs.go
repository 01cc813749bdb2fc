//go:build interop

package objectstore

import (
	"bytes"
	"crypto/sha256"
	"fmt"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	v4 "github.com/aws/aws-sdk-go-v2/aws/signer/v4"
	"github.com/stretchr/testify/require"

	"github.com/benthosmssqlcdc/benthos-mssql-cdc/tests/servers"
)

const identities = `{"identities": [{"name": "test", "actions": ["Admin", "Read", "Write", "List"],
	"credentials": [{"accessKey": "` + AccessKey + `", "secretKey": "` + SecretKey + `"}]}]}`

func serve(t testing.TB) string { return startServer(t, false).endpoint }

// TableBucket is where the catalog of StartWithCatalog keeps its tables, and the prefix of its paths.
const TableBucket = "tables"

// StartWithCatalog is Start with SeaweedFS's Iceberg REST catalog, whose address it returns too.
func StartWithCatalog(t testing.TB) (_ *Store, catalog string) {
	t.Helper()
	server := startServer(t, true)
	const body = `{"name":"` + TableBucket + `"}`
	request, err := http.NewRequestWithContext(t.Context(), http.MethodPut, server.endpoint+"/buckets", strings.NewReader(body))
	require.NoError(t, err)
	request.Header.Set("Content-Type", "application/x-amz-json-1.1")
	key, hash := aws.Credentials{AccessKeyID: AccessKey, SecretAccessKey: SecretKey}, fmt.Sprintf("%x", sha256.Sum256([]byte(body)))
	require.NoError(t, v4.NewSigner().SignHTTP(t.Context(), key, request, hash, "s3tables", Region, time.Now()))
	response, err := http.DefaultClient.Do(request)
	require.NoError(t, err)
	defer response.Body.Close()
	require.Equal(t, http.StatusOK, response.StatusCode)
	awaitOK(t, server.catalog+"/v1/config")
	return open(t, server.endpoint), server.catalog
}

type addresses struct{ endpoint, catalog string }

func startServer(t testing.TB, withCatalog bool) addresses {
	dir := t.TempDir()
	config := filepath.Join(dir, "identities.json")
	require.NoError(t, os.WriteFile(config, []byte(identities), 0o600))

	parts := []string{"s3", "master", "volume", "filer"}
	ports := freePorts(t, 2*len(parts)+1)
	catalogPort := "0"
	if withCatalog {
		catalogPort = ports[2*len(parts)]
	}
	command := exec.Command("weed", "server", "-ip=127.0.0.1", "-ip.bind=127.0.0.1", "-master.telemetry=false", "-dir="+dir,
		"-master.peers=none", "-master.volumeSizeLimitMB=256", "-volume.max=32", "-volume.minFreeSpace=0",
		"-s3", "-s3.config="+config, fmt.Sprint("-s3.port.iceberg=", catalogPort), "-filer.localSocket=filer.sock", "-s3.localSocket=s3.sock")
	for i, part := range parts {
		command.Args = append(command.Args, fmt.Sprintf("-%s.port=%s", part, ports[2*i]), fmt.Sprintf("-%s.port.grpc=%s", part, ports[2*i+1]))
	}
	var log bytes.Buffer
	command.Dir, command.Stdout, command.Stderr = dir, &log, &log
	require.NoError(t, command.Start(), "SeaweedFS must be on PATH: see .ci/install-interop.sh")
	t.Cleanup(func() {
		_ = command.Process.Kill() // fails only if it has exited
		_ = command.Wait()         // reports the kill
		// These sockets have no flag, and a killed server leaves them behind.
		for i, part := range parts {
			_ = os.Remove(fmt.Sprintf("/tmp/seaweedfs-%s-grpc-%s.sock", part, ports[2*i+1]))
		}
		if t.Failed() {
			t.Log(log.String())
		}
	})

	endpoint := fmt.Sprint("http://127.0.0.1:", ports[0])
	awaitOK(t, endpoint+"/status")
	// A new master holds back its second volume for about 15 s. Asking for it spends that here, not in the test's first writes.
	awaitOK(t, fmt.Sprintf("http://127.0.0.1:%s/vol/grow?count=2", ports[2]))
	return addresses{endpoint, fmt.Sprint("http://127.0.0.1:", catalogPort)}
}

func awaitOK(t testing.TB, url string) {
	require.Eventually(t, func() bool {
		response, err := http.Get(url)
		return err == nil && response.Body.Close() == nil && response.StatusCode == http.StatusOK
	}, time.Minute, 20*time.Millisecond, "SeaweedFS did not answer %s", url)
}

func freePorts(t testing.TB, n int) (ports []string) {
	for range n {
		port, err := servers.FreePort()
		require.NoError(t, err)
		ports = append(ports, port)
	}
	return ports
}
