//go:build interop

package icebergtest

import (
	"bytes"
	"cmp"
	"encoding/json"
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/benthosmssqlcdc/benthos-mssql-cdc/tests/objectstore"
)

// Lake is SeaweedFS with its own catalog, and the programs that read its tables. They are for tests in a folder beside this package's.
type Lake struct {
	*Client
	Store      *objectstore.Store
	properties string
}

// StartLake starts one that lasts as long as the test.
func StartLake(t testing.TB) *Lake {
	store, uri := objectstore.StartWithCatalog(t)
	properties, err := json.Marshal(map[string]string{
		"uri": uri, "prefix": objectstore.TableBucket, "io-impl": "org.apache.iceberg.aws.s3.S3FileIO", "rest-metrics-reporting-enabled": "false",
		"s3.endpoint": store.Endpoint, "s3.path-style-access": "true", "s3.region": objectstore.Region, "client.region": objectstore.Region,
		"s3.access-key-id": objectstore.AccessKey, "s3.secret-access-key": objectstore.SecretKey,
	})
	require.NoError(t, err)
	l := &Lake{Client: Connect(t, uri, objectstore.TableBucket), Store: store, properties: string(properties)}
	l.ReadFile = store.ReadURL
	return l
}

// Fields returns those that point the output at the lake, as YAML on one line.
func (l *Lake) Fields() string {
	return `catalog: {uri: "` + l.URI + `", prefix: ` + objectstore.TableBucket + "}, " + l.Store.Fields()
}

func program(name string) string { return filepath.Join("..", "icebergtest", "testdata", name) }

// run returns the rows that a program prints, by their tables.
func (l *Lake) run(name string, arguments ...string) map[string][]Row {
	l.t.Helper()
	command := exec.CommandContext(l.t.Context(), name, arguments...)
	command.Env = append(os.Environ(), l.Store.Env()...)
	var log bytes.Buffer
	command.Stderr = &log
	printed, err := command.Output()
	require.NoError(l.t, err, log.String())
	rows := map[string][]Row{}
	for line := range bytes.Lines(printed) {
		var each struct {
			Table string
			Row   Row
		}
		require.NoError(l.t, json.Unmarshal(line, &each), string(line))
		rows[each.Table] = append(rows[each.Table], each.Row)
	}
	return rows
}

// ReadWithPython reads tables with PyIceberg. A colon and a condition may follow a name.
func (l *Lake) ReadWithPython(tables ...string) map[string][]Row {
	l.t.Helper()
	return l.run(cmp.Or(os.Getenv("PYTHON"), "python3"), append([]string{program("read_pyiceberg.py"), l.properties}, tables...)...)
}

func (l *Lake) java(action string, tables []string) map[string][]Row {
	l.t.Helper()
	jars := os.Getenv("ICEBERG_JARS")
	require.NotEmpty(l.t, jars, "ICEBERG_JARS must name the folder with Iceberg's Java libraries: see .ci/install-interop.sh")
	return l.run("java", append([]string{
		"-Xmx384m", "-XX:+UseSerialGC", "-XX:TieredStopAtLevel=1", "-cp", filepath.Join(jars, "*"), program("IcebergTool.java"), action, l.properties,
	}, tables...)...)
}

// ReadWithJava reads tables with Iceberg's Java library.
func (l *Lake) ReadWithJava(tables ...string) map[string][]Row { return l.java("read", tables) }

// CompactWithJava has Iceberg's Java library rewrite the tables, and expire all their other snapshots with their files.
func (l *Lake) CompactWithJava(tables ...string) { l.java("compact", tables) }
