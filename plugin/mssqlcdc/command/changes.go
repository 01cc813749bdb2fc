package command

import (
	"bufio"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"strings"
	"unicode/utf8"

	"github.com/redpanda-data/benthos/v4/public/service"
	"github.com/urfave/cli/v2"

	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/change"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/format"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/timeline"
)

// longestShown is where the table for people cuts a value. --json has it whole.
const longestShown = 60

func changesFlags() []cli.Flag {
	return []cli.Flag{
		&cli.GenericFlag{Name: "table", Value: new(names), Usage: "a table or capture instance, given once for each; * stands for any text"},
		&cli.StringFlag{Name: "from", Value: "earliest", Usage: "the first change to show: an LSN, or a time with its zone"},
		&cli.StringFlag{Name: "to", Value: "latest", Usage: "the last change to show, likewise"},
		&cli.StringFlag{Name: "mode", Usage: "as the input's mode; by default the pipeline's, or all"},
		zoneFlag,
	}
}

func changes(c *cli.Context, argument string) error {
	tables := *c.Generic("table").(*names)
	if len(tables) == 0 {
		return errors.New("name the table with --table, or all of them with --table '*'")
	}
	from, err := timeline.ParseBound(c.String("from"), "earliest")
	if err != nil {
		return fmt.Errorf("--from: %w", err)
	}
	to, err := timeline.ParseBound(c.String("to"), "latest")
	if err != nil {
		return fmt.Errorf("--to: %w", err)
	}
	p, err := openEither(c, argument)
	if err != nil {
		return err
	}
	defer p.release(c.Context)
	if c.IsSet("mode") {
		if err := p.SetMode(c.String("mode")); err != nil {
			return fmt.Errorf("--mode: %w", err)
		}
	}

	if c.Bool("json") {
		return p.Changes(c.Context, tables, from, to, func(messages []format.Message) error { return printLines(c.App.Writer, messages) })
	}
	// A person wants to see what an update has replaced.
	p.Format.OldRows = !p.Format.Net
	shown := 0
	err = p.Changes(c.Context, tables, from, to, func(messages []format.Message) error {
		err := printChanges(c.App.Writer, messages, shown == 0)
		shown += len(messages)
		return err
	})
	if err == nil && shown == 0 {
		row(c.App.Writer, "No changes.")
	}
	return err
}

func printLines(w io.Writer, messages []format.Message) error {
	var lines []byte
	for _, message := range messages {
		lines = append(append(lines, message.Body...), '\n')
	}
	_, err := w.Write(lines)
	return err
}

// printChanges aligns one batch at a time, so that a long range needs no more memory than a short one.
func printChanges(w io.Writer, messages []format.Message, withHeading bool) error {
	// The aligner writes each cell and each run of spaces on its own.
	buffered := bufio.NewWriter(w)
	aligned := newAligned(buffered)
	if withHeading && len(messages) > 0 {
		row(aligned, "COMMITTED (UTC)", "LSN", "TABLE", "CHANGE", "KEY", "VALUES")
	}
	var parser change.Parser
	templates := map[*format.Table]*service.Message{}
	for _, message := range messages {
		described := templates[message.Table]
		if described == nil {
			info, _ := json.Marshal(message.Table.Info) // strings, numbers and booleans cannot fail
			described = service.NewMessage(nil)
			described.MetaSet(change.MetaTableInfo, string(info))
			templates[message.Table] = described
		}
		described.SetBytes(message.Body)
		parser.Reuse()
		event, err := parser.Parse(described)
		if err != nil {
			return err
		}
		committed := strings.TrimSuffix(strings.Replace(event.CommitTime, "T", " ", 1), "Z")
		row(aligned, committed, event.LSN, event.Table.String(), string(event.Op), describeRow(event.Key, change.Row{}, change.Row{}), describeValues(event))
	}
	return errors.Join(aligned.Flush(), buffered.Flush())
}

func describeValues(event change.Event) string {
	if event.After.Exists() {
		return describeRow(event.After, event.Before, event.Key)
	}
	return describeRow(event.Before, change.Row{}, event.Key)
}

// describeRow lists the columns that are not in the key. Given an old row too, it lists those that differ, with both values.
func describeRow(values, old, key change.Row) string {
	var parts []string
	for name, value := range values.All() {
		switch was := old.Get(name); {
		case !key.Get(name).IsAbsent(), was == value && key.Exists():
		case was.IsAbsent(), was == value:
			parts = append(parts, name+"="+describeValue(value))
		default:
			parts = append(parts, name+"="+describeValue(was)+" → "+describeValue(value))
		}
	}
	return strings.Join(parts, ", ")
}

func describeValue(value change.Value) string {
	if value.IsNull() {
		return "NULL"
	}
	text := string(value.AppendJSON(nil))
	if utf8.RuneCountInString(text) <= longestShown {
		return text
	}
	return fmt.Sprintf("%.*s…", longestShown, text)
}
