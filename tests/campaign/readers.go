package campaign

import (
	"bufio"
	"fmt"
	"io"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/benthosmssqlcdc/benthos-mssql-cdc/tests/binary"
)

// The reasons for which a reader may exit with 1, given the fault.
var (
	cacheFailed   = regexp.MustCompile(`cannot (read|write) the checkpoint .*` + cacheError)
	instanceGone  = regexp.MustCompile(`was dropped, or`)
	nothingToRead = regexp.MustCompile(`exclude takes out every table`)
	// A successor that reads the change table gets past this one.
	orderUnknown = regexp.MustCompile(`came first, and at over 32 MiB`)
)

// readers supervises the connect processes: one, or two if there is a standby.
type readers struct {
	connect, dir string
	random       *rand.Rand
	schedule     *schedule

	startFrom, onGap string
	// fields are those of the newest reader's input.
	fields            string
	running, launched []*process
	started           int
	// active is the process that last began to read.
	active  atomic.Pointer[process]
	excuses []*regexp.Regexp
	// gapStops has the reason of each exit with 3.
	gapStops []string
	raced    atomic.Bool
}

type process struct {
	*exec.Cmd
	name      string
	failsGaps bool
	signalled bool
	// lastLine is set when exited is closed.
	lastLine string
	exited   chan struct{}
}

func (p *process) hasExited() bool {
	select {
	case <-p.exited:
		return true
	default:
		return false
	}
}

func (p *process) wait(atMost time.Duration) {
	select {
	case <-p.exited:
	case <-time.After(atMost):
	}
}

func newReaders(connect string, random *rand.Rand, s *schedule) *readers {
	dir, err := os.MkdirTemp("", "campaign")
	must(err)
	r := &readers{connect: connect, dir: dir, random: random, schedule: s, onGap: s.config.recovery, excuses: []*regexp.Regexp{cacheFailed}}
	if s.config.largeValues {
		r.excuse(orderUnknown)
	}
	if s.config.failFirst {
		r.onGap = "fail"
	}
	return r
}

func (r *readers) start(startFrom string) {
	r.startFrom = startFrom
	r.running = append(r.running, r.spawn())
	if r.schedule.config.standby {
		r.running = append(r.running, r.spawn())
	}
}

func (r *readers) spawn() *process {
	s := r.schedule
	r.started++
	p := &process{name: fmt.Sprint("reader ", r.started), failsGaps: r.onGap == "fail", exited: make(chan struct{})}
	fields := fmt.Sprintf("mode: %s, start_from: %q, on_gap: %s, max_in_flight: %d, %s%s",
		s.config.mode, r.startFrom, r.onGap, s.config.inFlight, s.config.rowFilters(), s.config.tuning(r.random))
	s.journal.note("%s starts: %s", p.name, fields)
	s.journal.add("processes", 1)

	r.fields = fields
	return r.launch(p, "run", r.writeFile(s.config.readerTimeout()))
}

// writeFile writes the newest reader's pipeline, and returns its path.
func (r *readers) writeFile(timeout time.Duration) string {
	s := r.schedule
	path := filepath.Join(r.dir, fmt.Sprint(len(r.launched), ".yaml"))
	must(os.WriteFile(path, fmt.Appendf(nil, pipelineFile, s.source.readerURL(timeout), r.fields, s.cache.listener.Addr(), s.store.output()), 0o600))
	return path
}

// command starts one of the mssql-cdc commands. It does not try again as a reader does, so a busy machine must not time it out.
func (r *readers) command(name string, flags ...string) *process {
	r.schedule.journal.note("%s %v starts", name, flags)
	return r.launch(&process{name: name, exited: make(chan struct{})}, slices.Concat([]string{"mssql-cdc", name}, flags, []string{r.writeFile(patience)})...)
}

func (r *readers) launch(p *process, args ...string) *process {
	p.Cmd = exec.Command(r.connect, args...)
	p.Env = append(os.Environ(), "AWS_EC2_METADATA_DISABLED=true", binary.Env)
	output, err := p.StdoutPipe()
	must(err)
	p.Stderr = p.Stdout
	must(p.Start())
	r.launched = append(r.launched, p)
	go r.follow(p, output)
	return p
}

func (r *readers) follow(p *process, output io.Reader) {
	defer close(p.exited)
	for lines := bufio.NewScanner(output); lines.Scan(); {
		line := lines.Text()
		if strings.Contains(line, "reading the capture instance") || strings.Contains(line, "Taking over") {
			r.active.Store(p)
		}
		if binary.ReportsRace(line) {
			r.raced.Store(true)
		}
		if !strings.HasPrefix(line, "level=") {
			p.lastLine = line
		}
		r.schedule.journal.note("  %s: %s", p.name, line)
	}
	_ = p.Wait() // tend looks at the exit code
}

// tend judges each exit, and starts a successor.
func (r *readers) tend() {
	for i, p := range r.running {
		if p.hasExited() {
			r.judge(p)
			r.running[i] = r.spawn()
		}
	}
}

func (r *readers) judge(p *process) {
	const killed, fault, possibleLoss = -1, 1, 3
	switch code := p.ProcessState.ExitCode(); {
	case p.signalled && (code == killed || code == 0):
	case code == fault && slices.ContainsFunc(r.excuses, func(excuse *regexp.Regexp) bool { return excuse.MatchString(p.lastLine) }):
		r.schedule.journal.add("exits with 1", 1)
	case code == possibleLoss && p.failsGaps:
		r.schedule.journal.add("exits with 3", 1)
		r.gapStops, r.onGap = append(r.gapStops, p.lastLine), r.schedule.config.recovery
	default:
		must(fmt.Errorf("%s exited with %d for no good reason: %s", p.name, code, p.lastLine))
	}
}

func (r *readers) excuse(reason *regexp.Regexp) { r.excuses = append(r.excuses, reason) }

func (r *readers) expectMissingInstance() {
	r.excuse(nothingToRead)
	if slices.ContainsFunc(r.running, func(p *process) bool { return p.failsGaps }) {
		r.excuse(instanceGone)
	}
}

// signal ends the reader that is at work.
func (r *readers) signal(signal syscall.Signal) bool {
	p := r.active.Load()
	if p == nil || !slices.Contains(r.running, p) {
		p = r.running[0]
	}
	p.signalled = true
	sent := p.Process.Signal(signal) == nil
	if signal == syscall.SIGKILL {
		<-p.exited
	}
	return sent
}

// killAll leaves the pipeline without a reader until the next tend.
func (r *readers) killAll() {
	for _, p := range r.running {
		p.signalled = true
		_ = p.Process.Kill() // fails only if it has exited
		<-p.exited
	}
}

func (r *readers) freezeActive() (thaw func()) {
	p := r.active.Load()
	if p == nil || p.Process.Signal(syscall.SIGSTOP) != nil {
		return func() {}
	}
	return func() { _ = p.Process.Signal(syscall.SIGCONT) } // fails only if it has exited
}

func (r *readers) close() {
	for _, p := range r.launched {
		_ = p.Process.Kill() // the same
		<-p.exited
	}
	_ = os.RemoveAll(r.dir)
}
