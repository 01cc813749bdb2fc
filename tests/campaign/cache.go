package campaign

import (
	"bufio"
	"encoding/json"
	"fmt"
	"io"
	"maps"
	"net"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"
)

const cacheError = "injected cache fault"

// cache speaks enough of Redis's protocol to hold a checkpoint. Unlike Redis, it can tear a write as a file does.
type cache struct {
	listener net.Listener
	trap     *trap
	journal  *journal
	down     atomic.Bool

	mu     sync.Mutex
	values map[string]string
}

func newCache(trap *trap, journal *journal) *cache {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	must(err)
	c := &cache{listener: listener, trap: trap, journal: journal, values: map[string]string{}}
	go func() {
		for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
			go c.serve(conn)
		}
	}()
	return c
}

func (c *cache) serve(conn net.Conn) {
	defer conn.Close()
	for in := bufio.NewReader(conn); ; {
		command, err := readCommand(in)
		if err == nil {
			_, err = io.WriteString(conn, c.execute(strings.ToLower(command[0]), command[1:])+"\r\n")
		}
		if err != nil {
			return
		}
	}
}

func readCommand(in *bufio.Reader) (words []string, _ error) {
	var count, size int
	if _, err := fmt.Fscanf(in, "*%d\r\n", &count); err != nil {
		return nil, err
	}
	for range count {
		if _, err := fmt.Fscanf(in, "$%d\r\n", &size); err != nil {
			return nil, err
		}
		word := make([]byte, size+len("\r\n"))
		if _, err := io.ReadFull(in, word); err != nil {
			return nil, err
		}
		words = append(words, string(word[:size]))
	}
	return words, nil
}

func (c *cache) execute(command string, args []string) (reply string) {
	const failed, null = "-ERR " + cacheError, "$-1"
	result := goesOn
	if command == "set" && len(args) == 2 {
		if result = c.trap.pass(atStore); result == stalls {
			time.Sleep(lateBy)
		}
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if command != "get" && command != "set" {
		return "-ERR unknown command"
	}
	value, found := c.values[args[0]]
	switch {
	case c.down.Load() || result == fails:
		return failed
	case command == "get" && found:
		return fmt.Sprintf("$%d\r\n%s", len(value), value)
	case command == "get", found && slices.Contains(args[2:], "nx"):
		return null
	case result == breaks:
		c.values[args[0]] = args[1][:len(args[1])/2]
		c.journal.note("  torn %s", args[0])
		return failed
	}
	c.values[args[0]] = args[1]
	c.journal.note("  stored %s %v", args[0], parseCheckpoint(args[1]))
	return "+OK"
}

// checkpoint is the part of the stored form that says how far delivery has got.
type checkpoint struct {
	Tenure, Sequence int64
	Requests         int
	Tables           []struct {
		Table, Instance, LSN, Delivered string
		CommitTime                      string `json:"commit_time"`
		Snapshot                        *struct{}
		Recounting                      bool
	}
	OpenWindows []string `json:"open_windows"`
}

// parseCheckpoint gives no tables for a damaged one.
func parseCheckpoint(text string) (parsed checkpoint) {
	if json.Unmarshal([]byte(text), &parsed) != nil {
		return checkpoint{}
	}
	return parsed
}

// isAt needs the commit's time too, since a restore reuses LSNs.
func (c checkpoint) isAt(lsn string, committed time.Time) bool {
	for _, t := range c.Tables {
		if t.LSN != lsn || t.CommitTime != committed.Format(time.RFC3339Nano) || t.Delivered != "all" || t.Snapshot != nil || t.Recounting {
			return false
		}
	}
	return true
}

// namesAll is false until a reader has noticed a rename, which is not in the log and can take it half a minute.
func (c checkpoint) namesAll(tables []*table) bool {
	named := map[string]bool{}
	for _, entry := range c.Tables {
		named[entry.Table] = true
	}
	return !slices.ContainsFunc(tables, func(t *table) bool { return !named[t.name] })
}

// checkpoints returns the copies that are whole.
func (c *cache) checkpoints() (copies []checkpoint) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, value := range c.values {
		if parsed := parseCheckpoint(value); parsed.Tables != nil {
			copies = append(copies, parsed)
		}
	}
	return copies
}

func requestKey(number int) string { return fmt.Sprint("mssql_cdc=request.", number) }

// request leaves what the reload command does.
func (c *cache) request(table, where string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	number := 1
	for c.values[requestKey(number)] != "" {
		number++
	}
	c.values[requestKey(number)] = fmt.Sprintf(`{"schema":"dbo","table":%q,"where":%q}`, table, where)
}

func (c *cache) hasRequestFor(stored checkpoint) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.values[requestKey(stored.Requests+1)] != ""
}

func (c *cache) content() map[string]string {
	c.mu.Lock()
	defer c.mu.Unlock()
	return maps.Clone(c.values)
}

func (c *cache) replace(content map[string]string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.values = content
}

func (c *cache) tenure() (newest int64) {
	for _, stored := range c.checkpoints() {
		newest = max(newest, stored.Tenure)
	}
	return newest
}

// position returns a table's LSN in the older copy: no reader has reason to go below it.
func (c *cache) position(table string) (lowest string) {
	for _, stored := range c.checkpoints() {
		for _, t := range stored.Tables {
			if t.Table == table && (lowest == "" || t.LSN < lowest) {
				lowest = t.LSN
			}
		}
	}
	return lowest
}

func (c *cache) close() { _ = c.listener.Close() }
