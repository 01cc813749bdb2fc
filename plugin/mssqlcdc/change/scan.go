package change

import (
	"errors"
	"math/bits"
	"strings"

	"github.com/tidwall/gjson"
)

var errNotJSON = errors.New("the message is no longer JSON; take out the processor that encodes or archives it")

// maxDepth is how deeply documents may nest, as in encoding/json.
const maxDepth = 10_000

// scanner checks JSON text and reads it in the same pass. Libraries take one pass to check
// and one for each level of nesting, and parsing is what limits a snapshot into Postgres.
//
// After a fault it is at the end of the text, so callers need to ask only once, with end.
type scanner struct {
	text   string
	at     int
	depth  int
	failed bool
}

func (s *scanner) fail() { s.at, s.failed = len(s.text), true }

// end fails unless all the text has been read, and was JSON.
func (s *scanner) end() error {
	s.peek()
	if s.failed || s.at < len(s.text) {
		return errNotJSON
	}
	return nil
}

// peek returns the next byte that is not white space, or 0 at the end.
func (s *scanner) peek() byte {
	for ; s.at < len(s.text); s.at++ {
		c := s.text[s.at]
		if c > ' ' || c != ' ' && c != '\n' && c != '\t' && c != '\r' {
			return c
		}
	}
	return 0
}

// take passes over a text, if that comes next.
func (s *scanner) take(text string) bool {
	if !strings.HasPrefix(s.text[s.at:], text) {
		return false
	}
	s.at += len(text)
	return true
}

// open enters the object or array that comes next, and reports whether it has a member.
func (s *scanner) open(closer byte) bool {
	s.at++
	if s.peek() == closer {
		s.at++
		return false
	}
	return true
}

// more follows a member, and reports whether there is another.
func (s *scanner) more(closer byte) bool {
	switch s.peek() {
	case ',':
		s.at++
		return true
	case closer:
		s.at++
	default:
		s.fail()
	}
	return false
}

// name reads a member's name and its colon.
func (s *scanner) name() string {
	if s.peek() != '"' {
		s.fail()
		return ""
	}
	name := s.string()
	if s.peek() != ':' {
		s.fail()
		return ""
	}
	s.at++
	return name
}

func (s *scanner) value() Value {
	switch first := s.peek(); {
	case first == '"':
		return Value{s.string(), String}
	case first == '-', '0' <= first && first <= '9':
		return Value{s.number(), Number}
	case first == '{', first == '[':
		return Value{s.document(first), Document}
	case s.take("null"):
		return Value{form: Null}
	case s.take("true"):
		return Value{"true", Bool}
	case s.take("false"):
		return Value{"false", Bool}
	}
	s.fail()
	return Value{}
}

func (s *scanner) string() string {
	rest := s.text[s.at+1:]
	n := plainLength(rest)
	if n == len(rest) || rest[n] != '"' {
		return s.escapedString()
	}
	s.at += n + len(`""`)
	return rest[:n]
}

func (s *scanner) escapedString() string {
	start := s.at
	for s.at++; s.at < len(s.text); s.at += len(`\n`) {
		s.at += plainLength(s.text[s.at:])
		if s.at == len(s.text) || s.text[s.at] < ' ' {
			break
		}
		if s.text[s.at] == '\\' {
			continue
		}
		s.at++
		if quoted := s.text[start:s.at]; gjson.Valid(quoted) {
			return gjson.Parse(quoted).Str
		}
		break
	}
	s.fail()
	return ""
}

// plainLength counts the bytes before the first quote, backslash or control character. It tests eight at once.
func plainLength(text string) int {
	const ones, highs = 0x0101010101010101, 0x8080808080808080
	n := 0
	for ; n+8 <= len(text); n += 8 {
		b := text[n : n+8]
		word := uint64(b[0]) | uint64(b[1])<<8 | uint64(b[2])<<16 | uint64(b[3])<<24 |
			uint64(b[4])<<32 | uint64(b[5])<<40 | uint64(b[6])<<48 | uint64(b[7])<<56
		// Subtracting n from a byte below n borrows, which sets a high bit that the byte lacked.
		borrowed := (word - ones*' ') | ((word ^ ones*'"') - ones) | ((word ^ ones*'\\') - ones)
		if found := borrowed &^ word & highs; found != 0 {
			return n + bits.TrailingZeros64(found)/8
		}
	}
	for n < len(text) && text[n] >= ' ' && text[n] != '"' && text[n] != '\\' {
		n++
	}
	return n
}

func (s *scanner) number() string {
	start := s.at
	s.take("-")
	if !s.take("0") {
		s.digits()
	}
	if s.take(".") {
		s.digits()
	}
	if s.take("e") || s.take("E") {
		if !s.take("+") {
			s.take("-")
		}
		s.digits()
	}
	return s.text[start:s.at]
}

// digits passes over at least one.
func (s *scanner) digits() {
	end := s.at
	for end < len(s.text) && '0' <= s.text[end] && s.text[end] <= '9' {
		end++
	}
	if end == s.at {
		s.fail()
		return
	}
	s.at = end
}

func (s *scanner) document(opener byte) string {
	if s.depth == maxDepth {
		s.fail()
		return ""
	}
	start, closer := s.at, byte(']')
	if opener == '{' {
		closer = '}'
	}
	s.depth++
	for more := s.open(closer); more; more = s.more(closer) {
		if opener == '{' {
			s.name()
		}
		s.value()
	}
	s.depth--
	return s.text[start:s.at]
}

// row reads an object, and passes over any other value. `like` has the columns that the object is likely to have.
func (s *scanner) row(b *rowBuilder, like *columnList) Row {
	if s.peek() != '{' {
		s.value()
		return Row{}
	}
	start := s.at
	// The first `matched` columns are those of like, and `others` are the names behind them.
	var matched int
	var others []string
	for more := s.open('}'); more; more = s.more('}') {
		if others == nil && matched < len(like.labels) && s.take(like.labels[matched]) {
			matched++
		} else {
			others = append(others, s.name())
		}
		b.add(s.value())
	}
	columns := like
	if others != nil || matched < len(like.names) {
		columns = b.listOf(append(like.names[:matched:matched], others...))
	}
	return Row{columns: columns, values: b.finish(), text: s.text[start:s.at]}
}
