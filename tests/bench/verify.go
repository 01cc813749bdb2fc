package main

import (
	"errors"
	"fmt"
	"os/exec"
	"path/filepath"
	"time"
)

// verify times the commands that read a whole table, beside the snapshot that made the copy.
func (b bench) verify(rows int) error {
	s, err := shopWith(backlog{narrow, rows, 1000})
	if err != nil {
		return err
	}
	defer s.close()
	w, err := startWarehouse()
	if err != nil {
		return err
	}
	defer w.close()
	if err := s.commit("EXEC sys.sp_cdc_start_job", 0); err != nil {
		return err
	}
	p, err := newPipeline(s.input(fromSnapshot+", stop_at: latest"), w.output(""))
	if err != nil {
		return err
	}
	defer p.remove()

	var snapshot time.Duration
	for _, step := range []struct {
		name, before string
		args         []string
		code         int
	}{
		{"snapshot into Postgres", "", []string{"run"}, 0},
		{"changes, all of them", "", []string{"mssql-cdc", "changes", "--table", "dbo.t0"}, 0},
		{"verify, equal", "VACUUM dbo.t0", []string{"mssql-cdc", "verify"}, 0},
		{"verify, every row different", "UPDATE dbo.t0 SET name = 'wrong'", []string{"mssql-cdc", "verify"}, 3},
		{"reload, the request", "", []string{"mssql-cdc", "reload", "--table", "dbo.t0"}, 0},
		{"reload, into the full table", "", []string{"run"}, 0},
	} {
		if err := w.exec(step.before); err != nil {
			return err
		}
		running, err := start(filepath.Join(b.bin, "connect"), append(step.args, p.path())...)
		if err != nil {
			return err
		}
		took, err := running.wait()
		if _, exited := errors.AsType[*exec.ExitError](err); err != nil && !exited || running.ProcessState.ExitCode() != step.code {
			return errors.Join(fmt.Errorf("%s did not exit with %d", step.name, step.code), err)
		}
		if snapshot == 0 {
			snapshot = took.wall
		}
		fmt.Printf("  %-36s %10.0f %6.2fx %8.2f µs %11d MB\n", step.name, float64(rows)/took.wall.Seconds(),
			snapshot.Seconds()/took.wall.Seconds(), float64(took.cpu.Microseconds())/float64(rows), took.peakMB)
	}
	wrong, err := w.count("dbo.t0 WHERE name = 'wrong'")
	if err == nil && wrong > 0 {
		err = fmt.Errorf("the reload left %d rows wrong", wrong)
	}
	return err
}
