package selector

import (
	"fmt"
	"regexp"
	"strings"
)

// pattern is a dotted name from the config, in which * stands for any text.
type pattern struct {
	text  string
	whole glob
	parts []glob
}

type glob struct{ exact, folded *regexp.Regexp }

// namePart takes one part off the front: [bracketed], "quoted" or bare.
var namePart = regexp.MustCompile(`(?s)^\s*(?:\[((?:[^\]]|\]\])*)\]|"((?:[^"]|"")*)"|([^.]*?))\s*(\.|$)`)

// maxPatternBytes is well above three of the server's 128-character names.
const maxPatternBytes = 2048

func parsePattern(text string) (pattern, error) {
	text = strings.ToValidUTF8(strings.TrimSpace(text), "\uFFFD")
	if text == "" || len(text) > maxPatternBytes {
		return pattern{}, fmt.Errorf("an entry has %d bytes; write a name of 1 to %d", len(text), maxPatternBytes)
	}
	p := pattern{text: text, whole: newGlob(text)}
	for _, part := range splitName(text) {
		p.parts = append(p.parts, newGlob(part))
	}
	return p, nil
}

// splitName returns the parts of a dotted name, without their brackets or quotes.
func splitName(text string) (parts []string) {
	for rest, more := text, true; more; {
		match := namePart.FindStringSubmatch(rest)
		parts = append(parts, strings.ReplaceAll(match[1], "]]", "]")+strings.ReplaceAll(match[2], `""`, `"`)+match[3])
		rest, more = rest[len(match[0]):], match[4] == "."
	}
	return parts
}

func parsePatterns(texts []string) (patterns []pattern, err error) {
	for _, text := range texts {
		p, err := parsePattern(text)
		if err != nil {
			return nil, err
		}
		patterns = append(patterns, p)
	}
	return patterns, nil
}

func newGlob(text string) glob {
	expression := "^" + strings.ReplaceAll(regexp.QuoteMeta(text), `\*`, ".*") + "$"
	return glob{exact: regexp.MustCompile("(?s)" + expression), folded: regexp.MustCompile("(?si)" + expression)}
}

func (g glob) matches(name string, exactCase bool) bool {
	if exactCase {
		return g.exact.MatchString(name)
	}
	return g.folded.MatchString(name)
}

func (p pattern) hasWildcard() bool { return strings.Contains(p.text, "*") }

// matchesParts reports whether the pattern has one matching part for each name.
func (p pattern) matchesParts(exactCase bool, names ...string) bool {
	if len(names) != len(p.parts) {
		return false
	}
	for i, name := range names {
		if !p.parts[i].matches(name, exactCase) {
			return false
		}
	}
	return true
}

// matchesInstance accepts the instance's own name, which may hold a dot, and its table's.
func (p pattern) matchesInstance(exactCase bool, instance, schema, table string) bool {
	return p.whole.matches(instance, exactCase) || p.matchesParts(exactCase, instance) || p.matchesParts(exactCase, schema, table)
}
