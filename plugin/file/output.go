// Package file adds the cdc_file output.
package file

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"path/filepath"

	"github.com/redpanda-data/benthos/v4/public/service"

	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/internal/conf"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/internal/sink"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/internal/sink/lines"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/internal/sink/link"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/change"
)

const (
	outputName = "cdc_file"
	fieldPath  = "path"
)

func init() {
	service.MustRegisterBatchOutput(outputName, spec(),
		func(parsed *service.ParsedConfig, resources *service.Resources) (service.BatchOutput, service.BatchPolicy, int, error) {
			out, err := newOutput(parsed)
			// They let a batch that comes back whole go on where it failed.
			link.AskForOrigins(resources)
			return sink.Reporting(sink.Name(outputName, resources), out, resources.Logger()), service.BatchPolicy{}, 1, err
		})
	sink.RegisterInspector(outputName, func(fields string, _ *service.Resources) (sink.Inspector, error) {
		parsed, err := spec().ParseYAML(fields, nil)
		if err != nil {
			return nil, err
		}
		return newOutput(parsed)
	})
}

func spec() *service.ConfigSpec {
	return service.NewConfigSpec().
		Categories("Local").
		Summary("Appends messages of any shape to files, as lines.").
		Description("A batch is acknowledged once it is synced to disk. A full disk or a crash leaves no half line. " +
			"A message that a processor failed on is not written, nor is any behind it. Only one process may write a file.").
		Field(service.NewInterpolatedStringField(fieldPath).
			Description("The file. It is created with its directories.").
			Example(`export/${! @table.escape_url_query() }.jsonl`))
}

type output struct{ path *service.InterpolatedString }

func newOutput(parsed *service.ParsedConfig) (*output, error) {
	fields := conf.NewReader(parsed)
	if fields.Trimmed(fieldPath) == "" {
		fields.Check(errors.New("name a file"), fieldPath)
	}
	return &output{path: fields.Interpolated(fieldPath)}, fields.Err()
}

func (o *output) Connect(context.Context) error { return nil }
func (o *output) Close(context.Context) error   { return nil }

// pendingFile is the lines that a batch has for one file.
type pendingFile struct {
	path   string
	bodies [][]byte
	// first is the index of the first line's message.
	first int
}

// WriteBatch writes the messages ahead of the first that it cannot, and rejects the rest.
func (o *output) WriteBatch(_ context.Context, batch service.MessageBatch) error {
	bodies, refusal := sink.Bodies(batch)
	taken := len(bodies)
	var files []*pendingFile
	byPath := map[string]*pendingFile{}
	for i, body := range bodies {
		path, err := o.pathOf(batch[i])
		if err != nil {
			taken, refusal = i, sink.RefuseMessage(batch[i], err)
			break
		}
		file := byPath[path]
		if file == nil {
			file = &pendingFile{path: path, first: i}
			byPath[path], files = file, append(files, file)
		}
		file.bodies = append(file.bodies, body)
	}
	for _, file := range files {
		if err := lines.Append(file.path, lines.Join(file.bodies), 0o666); err != nil {
			return sink.RejectFrom(batch, file.first, sink.RefuseMessage(batch[file.first], err))
		}
	}
	if refusal != nil {
		return sink.RejectFrom(batch, taken, refusal)
	}
	return nil
}

func (o *output) pathOf(message *service.Message) (string, error) {
	path, err := o.path.TryString(message)
	if err != nil {
		// Bloblang's error may quote a value.
		return "", fmt.Errorf("the expression in %s fails on this message; make it work for every operation and notice", fieldPath)
	}
	return filepath.Clean(path), nil
}

// Check tries the file that an insert into each table would go to. It passes over a path that needs a row.
func (o *output) Check(_ context.Context, _ link.Owner, tables []change.Table) ([]link.Refusal, error) {
	if path, static := o.path.Static(); static {
		return nil, lines.Check(path)
	}
	var refusals []link.Refusal
	for _, table := range tables {
		info, _ := json.Marshal(table) // strings, numbers and booleans cannot fail
		sample := service.NewMessage(nil)
		sample.MetaSet(change.MetaTableInfo, string(info))
		sample.MetaSet(change.MetaDatabase, table.Database)
		sample.MetaSet(change.MetaDatabaseSchema, table.Schema)
		sample.MetaSet(change.MetaTable, table.Name)
		sample.MetaSet(change.MetaOperation, string(change.Insert))
		path, err := o.pathOf(sample)
		if err != nil {
			continue
		}
		if err := lines.Check(path); err != nil {
			refusals = append(refusals, sink.Refuse(&table, "", err).Refusal)
		}
	}
	return refusals, nil
}
