package change

import "errors"

var (
	errNotObject = errors.New("it is not a JSON object")
	errNotArray  = errors.New("it is not a JSON array")
)

// EachMember visits the members of a JSON object in order. It is for the parts of a message that an Event leaves out.
func EachMember(object string, visit func(name string, value Value)) error {
	s := scanner{text: object}
	if s.peek() != '{' {
		return errNotObject
	}
	for more := s.open('}'); more; more = s.more('}') {
		name := s.name()
		visit(name, s.value())
	}
	return s.end()
}

// Elements returns the values of a JSON array.
func Elements(array string) (elements []Value, err error) {
	s := scanner{text: array}
	if s.peek() != '[' {
		return nil, errNotArray
	}
	for more := s.open(']'); more; more = s.more(']') {
		elements = append(elements, s.value())
	}
	return elements, s.end()
}
