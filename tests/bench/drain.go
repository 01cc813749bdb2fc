package main

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"reflect"
	"strings"
)

// connect returns mssql_cdc set to drain the shop. `more` are further fields, each with a leading comma.
func (b bench) connect(name string, s *shop, more string) reader {
	return reader{name, filepath.Join(b.bin, "connect"),
		fmt.Sprintf("{mssql_cdc: {connection_string: %q, capture_instances: [dbo.t], checkpoint_cache: state, stop_at: latest%s}}", s.url(), more)}
}

func (b bench) baseline(s *shop, metadata map[string]any) (reader, error) {
	schema, err := json.Marshal(metadata["schema"])
	return reader{"baseline", filepath.Join(b.bin, "baseline"),
		fmt.Sprintf("{baseline: {connection_string: %q, table: t, table_info: %q, schema: %q}}", s.url(), metadata["table_info"], schema)}, err
}

// drain times a backlog of inserts into the drop output.
func (b bench) drain(name string, table shape, rows, perTransaction int) error {
	metadata, err := b.proveSameMessages(table)
	if err != nil {
		return err
	}
	s, err := newShop(table, rows, perTransaction)
	if err != nil {
		return err
	}
	defer s.close()
	baseline, err := b.baseline(s, metadata)
	if err != nil {
		return err
	}
	readers := []reader{baseline, b.connect("change table", s, ""), b.connect("function", s, ", read_from: function")}
	costs, err := race(readers, "{drop: {}}", rows, b.runs)
	if err == nil {
		b.report(name, rows, readers, costs)
	}
	return err
}

type delivered struct{ Body, Metadata map[string]any }

// proveSameMessages compares both readers' output on a sample, and returns the table's metadata.
func (b bench) proveSameMessages(table shape) (map[string]any, error) {
	const rows = 2500
	s, err := newShop(table, rows, 10)
	if err != nil {
		return nil, err
	}
	defer s.close()
	ours, err := collect(b.connect("mssql_cdc", s, ""), rows)
	if err != nil {
		return nil, err
	}
	baseline, err := b.baseline(s, ours[0].Metadata)
	if err != nil {
		return nil, err
	}
	theirs, err := collect(baseline, rows)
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
func collect(r reader, rows int) (map[int]delivered, error) {
	dir, err := os.MkdirTemp("", "bench")
	if err != nil {
		return nil, err
	}
	defer os.RemoveAll(dir)
	path := filepath.Join(dir, "out.jsonl")
	if _, err := r.run(fmt.Sprintf(`{file: {path: %q}, processors: [{mapping: 'root = {"Body": this, "Metadata": @}'}]}`, path), rows); err != nil {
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
