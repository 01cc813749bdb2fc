// Package conf reads the fields of a component's config.
package conf

import (
	"cmp"
	"crypto/tls"
	"fmt"
	"math"
	"slices"
	"strings"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/redpanda-data/benthos/v4/public/service"
)

// Reader reads fields and keeps the first error, with the name of its field. Later
// errors often only follow from that one. Read everything, and then ask Err.
//
// A path has a name for each level: "batch", "rows". Errors quote the value of a choice, number, size or duration, and no other.
type Reader struct {
	parsed *service.ParsedConfig
	err    error
}

// NewReader returns a Reader of a component's fields.
func NewReader(parsed *service.ParsedConfig) *Reader { return &Reader{parsed: parsed} }

// Parsed returns the config, for what a Reader has no method for.
func (r *Reader) Parsed() *service.ParsedConfig { return r.parsed }

// Err returns the first error.
func (r *Reader) Err() error { return r.err }

// Check keeps an error, unless it is nil, as that of the field. With no path it is kept as it is.
func (r *Reader) Check(err error, path ...string) {
	if err == nil || r.err != nil {
		return
	}
	r.err = err
	if len(path) > 0 {
		r.err = fmt.Errorf("%s: %w", strings.Join(path, "."), err)
	}
}

// Has reports whether an optional field is set.
func (r *Reader) Has(path ...string) bool { return r.parsed.Contains(path...) }

// String returns a text exactly as it is, as a password needs. It is "" for an optional field that is not set.
func (r *Reader) String(path ...string) string {
	if !r.Has(path...) {
		return ""
	}
	text, err := r.parsed.FieldString(path...)
	r.Check(err, path...)
	return text
}

// Trimmed is String without the white space around it.
func (r *Reader) Trimmed(path ...string) string { return strings.TrimSpace(r.String(path...)) }

// Strings returns a list of texts.
func (r *Reader) Strings(path ...string) []string {
	list, err := r.parsed.FieldStringList(path...)
	r.Check(err, path...)
	return list
}

// StringMap returns an object of texts.
func (r *Reader) StringMap(path ...string) map[string]string {
	texts, err := r.parsed.FieldStringMap(path...)
	r.Check(err, path...)
	return texts
}

// StringListMap returns an object of lists of texts.
func (r *Reader) StringListMap(path ...string) map[string][]string {
	fields, err := r.parsed.FieldAnyMap(path...)
	r.Check(err, path...)
	lists := map[string][]string{}
	for name, field := range fields {
		if lists[name], err = field.FieldStringList(); err != nil {
			r.Check(fmt.Errorf("%q must have a list of texts, such as [a, b]", name), path...)
		}
	}
	return lists
}

// Bool returns a boolean.
func (r *Reader) Bool(path ...string) bool {
	value, err := r.parsed.FieldBool(path...)
	r.Check(err, path...)
	return value
}

// Choice returns the one of the choices that the field names, in any case. Benthos checks them only when it lints.
func (r *Reader) Choice(choices []string, path ...string) string {
	return r.oneOf(choices, r.String(path...), path)
}

// Choices is Choice for each element of a list.
func (r *Reader) Choices(choices []string, path ...string) []string {
	var chosen []string
	for _, text := range r.Strings(path...) {
		chosen = append(chosen, r.oneOf(choices, text, path))
	}
	return chosen
}

func (r *Reader) oneOf(choices []string, text string, path []string) string {
	text = strings.TrimSpace(text)
	i := slices.IndexFunc(choices, func(choice string) bool { return strings.EqualFold(choice, text) })
	if i < 0 {
		r.Check(fmt.Errorf("%q is not one of %s", text, strings.Join(choices, ", ")), path...)
		return ""
	}
	return choices[i]
}

// Int returns a number from least to most.
func (r *Reader) Int(least, most int, path ...string) int {
	n, err := r.parsed.FieldInt(path...)
	r.Check(err, path...)
	if n < least || n > most {
		r.Check(fmt.Errorf("%d is out of range; choose %d to %d", n, least, most), path...)
	}
	return n
}

// Size returns the bytes of a text such as 8MiB, from least to most. 2GiB gives one less, which fits any int.
func (r *Reader) Size(least, most uint64, path ...string) int {
	text := r.Trimmed(path...)
	n, err := humanize.ParseBytes(text)
	// The parser drops commas, so 1,5MiB would be ten times what was meant.
	if err != nil || n < least || n > most || strings.Contains(text, ",") {
		r.Check(fmt.Errorf("%q is not a size from %s to %s, such as 8MiB", text, sizeText(least), sizeText(most)), path...)
	}
	return int(min(n, math.MaxInt32))
}

// sizeText gives 2GiB where the library has "2.0 GiB".
func sizeText(bytes uint64) string {
	return strings.NewReplacer(".0 ", "", " ", "").Replace(humanize.IBytes(bytes))
}

// Duration returns a duration that is not below least.
func (r *Reader) Duration(least time.Duration, path ...string) time.Duration {
	text := r.Trimmed(path...)
	d, err := time.ParseDuration(strings.ToLower(strings.ReplaceAll(text, " ", "")))
	if err != nil || d < least {
		r.Check(fmt.Errorf("%q is not a duration of at least %s, such as %s", text, least, max(10*time.Second, 2*least)), path...)
	}
	return d
}

// Interpolated returns nil for an optional field that is not set.
func (r *Reader) Interpolated(path ...string) *service.InterpolatedString {
	if !r.Has(path...) {
		return nil
	}
	expression, err := r.parsed.FieldInterpolatedString(path...)
	r.Check(err, path...)
	return expression
}

// TLS reads a service.NewTLSToggledField. It returns nil unless that is enabled.
func (r *Reader) TLS(path ...string) *tls.Config {
	config, enabled, err := r.parsed.FieldTLSToggled(path...)
	r.Check(err, path...)
	if !enabled {
		return nil
	}
	// Benthos gives nil for a config that has only defaults.
	return cmp.Or(config, &tls.Config{})
}
