package mssqlcdc

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/redpanda-data/benthos/v4/public/service"

	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/capture"
)

// fields reads a config and keeps the first error, with the name of its field.
type fields struct {
	conf *service.ParsedConfig
	err  error
}

func (f *fields) check(err error, path ...string) {
	if err != nil && f.err == nil {
		if f.err = err; len(path) > 0 {
			f.err = fmt.Errorf("%s: %w", strings.Join(path, "."), err)
		}
	}
}

func (f *fields) text(path ...string) string {
	text, err := f.conf.FieldString(path...)
	f.check(err, path...)
	return strings.TrimSpace(text)
}

func (f *fields) list(name string) []string {
	list, err := f.conf.FieldStringList(name)
	f.check(err, name)
	return list
}

func (f *fields) choice(choices []string, path ...string) string {
	return f.oneOf(strings.Join(path, "."), f.text(path...), choices)
}

func (f *fields) choices(name string, choices []string) (chosen []string) {
	for _, text := range f.list(name) {
		chosen = append(chosen, f.oneOf(name, text, choices))
	}
	return chosen
}

func (f *fields) oneOf(name, text string, choices []string) string {
	choice := strings.ToLower(strings.TrimSpace(text))
	if !slices.Contains(choices, choice) {
		f.check(fmt.Errorf("%q is not one of %s", choice, strings.Join(choices, ", ")), name)
	}
	return choice
}

func (f *fields) count(least, most int, path ...string) int {
	n, err := f.conf.FieldInt(path...)
	if err == nil && (n < least || n > most) {
		err = fmt.Errorf("%d is out of range; choose %d to %d", n, least, most)
	}
	f.check(err, path...)
	return n
}

func (f *fields) size(path ...string) int {
	text := f.text(path...)
	// The parser drops commas, so 1,5MiB would be ten times what was meant.
	n, err := humanize.ParseBytes(text)
	if err != nil || n < 1 || n > maxSize+1 || strings.Contains(text, ",") {
		f.check(fmt.Errorf("%q is not a size from 1 byte to 2GiB, such as 8MiB", text), path...)
	}
	return int(min(n, maxSize))
}

func (f *fields) duration(least time.Duration, path ...string) time.Duration {
	text := f.text(path...)
	d, err := time.ParseDuration(strings.ToLower(strings.ReplaceAll(text, " ", "")))
	if err != nil || d < least {
		f.check(fmt.Errorf("%q is not a duration of at least %s, such as 500ms or 10s", text, least), path...)
	}
	return d
}

func (f *fields) bound(name string, words ...string) capture.Bound {
	bound, err := capture.ParseBound(f.text(name), words...)
	f.check(err, name)
	return bound
}
