package main

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"reflect"
	"strings"
)

func (b bench) baseline(s *shop, metadata map[string]any) (reader, error) {
	schema, err := json.Marshal(metadata["schema"])
	r := b.connect("baseline", s, "")
	r.binary, r.slow = filepath.Join(b.bin, "baseline"), true
	r.input = fmt.Sprintf("{baseline: {connection_string: %q, table: t0, table_info: %q, schema: %q}}", s.url(), metadata["table_info"], schema)
	return r, err
}

// drain times a backlog into the drop output, beside the release and the baseline.
func (b bench) drain(waiting backlog) error {
	metadata, err := b.proveSameMessages(waiting.shape)
	if err != nil {
		return err
	}
	s, err := shopWith(waiting)
	if err != nil {
		return err
	}
	defer s.close()
	baseline, err := b.baseline(s, metadata)
	if err != nil {
		return err
	}
	ours := b.connect("change table", s, "")
	return b.race(b.released(ours), ours, b.connect("function", s, byFunction), baseline)
}

// besideRelease times a backlog into the drop output.
func (b bench) besideRelease(waiting backlog) error {
	s, err := shopWith(waiting)
	if err != nil {
		return err
	}
	defer s.close()
	return b.raceRelease(b.connect("mssql_cdc", s, ""))
}

// transactionSizes shows what each transaction costs, beside each row.
func (b bench) transactionSizes() error {
	var readers []reader
	for _, size := range []int{10, 1, 1000} {
		s, err := shopWith(backlog{narrow, b.rows(500_000), size})
		if err != nil {
			return err
		}
		defer s.close()
		readers = append(readers, b.connect(fmt.Sprint(size, " in each"), s, ""))
	}
	released := b.released(readers[1])
	released.name += ", 1 in each"
	return b.race(append(readers, released)...)
}

type delivered struct{ Body, Metadata map[string]any }

// proveSameMessages compares both readers' output on a sample, and returns the table's metadata.
func (b bench) proveSameMessages(table shape) (map[string]any, error) {
	s, err := shopWith(backlog{table, 1200, 10})
	if err != nil {
		return nil, err
	}
	defer s.close()
	ours, err := collect(b.connect("mssql_cdc", s, ""))
	if err != nil {
		return nil, err
	}
	baseline, err := b.baseline(s, ours[0].Metadata)
	if err != nil {
		return nil, err
	}
	theirs, err := collect(baseline)
	if err != nil {
		return nil, err
	}
	for id, each := range ours {
		if !reflect.DeepEqual(each, theirs[id]) {
			return nil, fmt.Errorf("the readers disagree:\n%v\n%v", each, theirs[id])
		}
	}
	return ours[0].Metadata, nil
}

// collect returns a reader's messages by their id.
func collect(r reader) (map[int]delivered, error) {
	dir, err := os.MkdirTemp("", "bench")
	if err != nil {
		return nil, err
	}
	defer os.RemoveAll(dir)
	path := filepath.Join(dir, "out.jsonl")
	if _, err := r.into(fmt.Sprintf(`{file: {path: %q}, processors: [{mapping: 'root = {"Body": this, "Metadata": @}'}]}`, path)).run(); err != nil {
		return nil, err
	}
	text, err := os.ReadFile(path)
	if err != nil {
		return nil, err
	}
	messages := map[int]delivered{}
	for line := range strings.Lines(string(text)) {
		var message delivered
		if err := json.Unmarshal([]byte(line), &message); err != nil {
			return nil, err
		}
		messages[int(message.Body["key"].(map[string]any)["id"].(float64))] = message
	}
	return messages, nil
}
