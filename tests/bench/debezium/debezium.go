// Package debezium runs a real Debezium against the stand-in, for the benchmark and for the test of a cut-over.
// It needs Java, and the jars that `make bin/debezium` fetches.
package debezium

import (
	"bufio"
	"cmp"
	_ "embed"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"time"
)

//go:embed Runner.java
var runnerSource []byte

// TopicPrefix starts the name of each table's topic.
const TopicPrefix = "server"

// jvmFlags give Debezium the collector that costs least CPU, and so much memory that it seldom runs.
var jvmFlags = []string{"-XX:+UseParallelGC", "-Xms2g", "-Xmx2g", "-Xmn1500m", "-Dorg.slf4j.simpleLogger.defaultLogLevel=error"}

// tuned are the settings with which Debezium takes least CPU for a change.
var tuned = map[string]string{
	"data.query.mode":            "direct",
	"max.batch.size":             "8192",
	"max.queue.size":             "32768",
	"poll.interval.ms":           "5",
	"max.iteration.transactions": "0",
	"snapshot.fetch.size":        "10000",
	"snapshot.isolation.mode":    "read_committed",
	"driver.packetSize":          "16384",
	"extended.headers.enabled":   "false",
	"record.processing.threads":  "2",
	"converter.schemas.enable":   "false",
}

// JVM runs one Job after another, and so stays warm.
type JVM struct {
	process *exec.Cmd
	dir     string
	jobs    io.WriteCloser
	results *bufio.Reader
}

// Start uses the Java in JAVA_HOME, or else the one on the PATH.
func Start(jars string) (*JVM, error) {
	if _, err := os.Stat(jars); err != nil {
		return nil, fmt.Errorf("%w. Run: make bin/debezium", err)
	}
	dir, err := os.MkdirTemp("", "debezium")
	if err != nil {
		return nil, err
	}
	source := filepath.Join(dir, "Runner.java")
	if err := os.WriteFile(source, runnerSource, 0o600); err != nil {
		return nil, err
	}
	j := &JVM{process: exec.Command(java(), jvmFlags...), dir: dir}
	j.process.Args = append(j.process.Args, "-cp", filepath.Join(jars, "*"), source)
	j.process.Stderr = os.Stderr
	if j.jobs, err = j.process.StdinPipe(); err != nil {
		return nil, err
	}
	results, err := j.process.StdoutPipe()
	if err != nil {
		return nil, err
	}
	j.results = bufio.NewReader(results)
	return j, j.process.Start()
}

func java() string {
	if home := os.Getenv("JAVA_HOME"); home != "" {
		return filepath.Join(home, "bin", "java")
	}
	return "java"
}

// JavaVersion names the Java that Start uses.
func JavaVersion() (string, error) {
	text, err := exec.Command(java(), "--version").Output()
	first, _, _ := strings.Cut(string(text), "\n")
	return first, err
}

// Close ends the JVM, and removes the files of its connectors.
func (j *JVM) Close() {
	_ = j.process.Process.Kill()
	_ = j.process.Wait()
	_ = os.RemoveAll(j.dir)
}

// Connector is a server to read, with Debezium's stored offset and schema history.
type Connector struct {
	jvm    *JVM
	server *url.URL
	dir    string
}

// NewConnector has no offset yet, so that its first run takes a snapshot. The server must use Rewrite.
func (j *JVM) NewConnector(serverURL string) (*Connector, error) {
	server, err := url.Parse(serverURL)
	if err != nil {
		return nil, err
	}
	dir, err := os.MkdirTemp(j.dir, "connector")
	return &Connector{jvm: j, server: server, dir: dir}, err
}

// Clone returns a connector that starts where this one stands.
func (c *Connector) Clone() (*Connector, error) {
	clone, err := c.jvm.NewConnector(c.server.String())
	if err != nil {
		return nil, err
	}
	return clone, os.CopyFS(clone.dir, os.DirFS(c.dir))
}

// SkipToNow stores an offset at the server's newest commit, without a snapshot. Debezium has no other way to start at a backlog.
func (c *Connector) SkipToNow() error {
	_, err := c.run(1, map[string]string{"snapshot.mode": "no_data", "heartbeat.interval.ms": "1", "runner.topic": "__debezium-heartbeat"})
	return err
}

// Cost is what a run took, from the making of the engine to its last record.
type Cost struct {
	CPU time.Duration
	// KeyHashes is the sum of KeyHash over the records.
	KeyHashes int32
}

// KeyHash is Java's Arrays.hashCode.
func KeyHash(key []byte) int32 {
	hash := int32(1)
	for _, b := range key {
		hash = 31*hash + int32(int8(b))
	}
	return hash
}

// Drop reads that many records of tables, makes JSON of their keys and values, and throws it away.
func (c *Connector) Drop(records int) (Cost, error) { return c.run(records, nil) }

// Record is what Debezium would give to Kafka.
type Record struct {
	Topic      string
	Key, Value json.RawMessage
}

// Read returns the next records of tables, and leaves the stored offset at the last of them.
func (c *Connector) Read(records int) ([]Record, error) {
	path := filepath.Join(c.dir, "records.jsonl")
	if _, err := c.run(records, map[string]string{"runner.file": path}); err != nil {
		return nil, err
	}
	text, err := os.ReadFile(path)
	if err != nil {
		return nil, err
	}
	var read []Record
	for line := range strings.Lines(string(text)) {
		var record Record
		if err := json.Unmarshal([]byte(line), &record); err != nil {
			return nil, err
		}
		read = append(read, record)
	}
	return read, nil
}

// Offset is what Debezium has stored, as Kafka Connect's API would show it.
type Offset struct {
	CommitLSN         string `json:"commit_lsn"`
	Snapshot          string `json:"snapshot"`
	SnapshotCompleted bool   `json:"snapshot_completed"`
}

// The file is a serialised Java map, whose one value is JSON.
var storedOffset = regexp.MustCompile(`\{[^{}]*"commit_lsn"[^{}]*\}`)

// Offset reads the stored offset.
func (c *Connector) Offset() (offset Offset, err error) {
	stored, err := os.ReadFile(filepath.Join(c.dir, "offsets"))
	if err != nil {
		return offset, err
	}
	err = json.Unmarshal(storedOffset.Find(stored), &offset)
	return offset, err
}

func (c *Connector) run(records int, more map[string]string) (cost Cost, err error) {
	password, _ := c.server.User.Password()
	settings := map[string]string{
		"name":                                  "peer",
		"connector.class":                       "io.debezium.connector.sqlserver.SqlServerConnector",
		"topic.prefix":                          TopicPrefix,
		"database.hostname":                     c.server.Hostname(),
		"database.port":                         c.server.Port(),
		"database.user":                         c.server.User.Username(),
		"database.password":                     password,
		"database.names":                        c.server.Query().Get("database"),
		"driver.encrypt":                        "true",
		"driver.trustServerCertificate":         "true",
		"offset.storage.file.filename":          filepath.Join(c.dir, "offsets"),
		"offset.flush.interval.ms":              "0",
		"schema.history.internal":               "io.debezium.storage.file.history.FileSchemaHistory",
		"schema.history.internal.file.filename": filepath.Join(c.dir, "history"),
		"runner.topic":                          TopicPrefix + ".",
		"runner.records":                        strconv.Itoa(records),
	}
	maps.Copy(settings, tuned)
	maps.Copy(settings, more)
	var text strings.Builder
	for name, value := range settings {
		fmt.Fprintf(&text, "%s=%s\n", name, value)
	}
	path := filepath.Join(c.dir, "connector.properties")
	if err := os.WriteFile(path, []byte(text.String()), 0o600); err != nil {
		return cost, err
	}
	_, sendErr := fmt.Fprintln(c.jvm.jobs, path)
	_, err = fmt.Fscanln(c.jvm.results, &cost.CPU, &cost.KeyHashes)
	if err := cmp.Or(sendErr, err); err != nil {
		return cost, errors.Join(errors.New("the JVM has ended, and its log is above"), err)
	}
	return cost, nil
}
