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
	r.binary = filepath.Join(b.bin, "baseline")
	r.input = fmt.Sprintf("{baseline: {connection_string: %q, table: t0, table_info: %q, schema: %q}}", s.url(), metadata["table_info"], schema)
	return r, err
}

// drain times a backlog into the drop output, beside the baseline.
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
	return b.race(baseline, b.connect("change table", s, ""), b.connect("function", s, byFunction))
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
