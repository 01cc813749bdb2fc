package schema

import (
	"encoding/json"
	"slices"
	"strconv"
	"strings"

	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/internal/javajson"
)

// Schemas are printed with their members in the order that the Java converters give them. In JSON a key's
// schema is among its bytes, and a registry gives a schema in another order another number, which is too.

func appendText(dst []byte, text string) []byte { return javajson.AppendString(dst, text) }

// appendMember writes a member that follows another. An empty text is left out.
func appendMember(dst []byte, name, text string) []byte {
	if text == "" {
		return dst
	}
	return appendText(appendLabel(dst, name), text)
}

func appendLabel(dst []byte, name string) []byte {
	return append(appendText(append(dst, ','), name), ':')
}

// appendComma parts an element from the one before, if there is one.
func appendComma(dst []byte) []byte {
	if last := dst[len(dst)-1]; last == '[' || last == '{' {
		return dst
	}
	return append(dst, ',')
}

// appendDetails writes the version, the parameters and the default, with a prefix to their names.
func appendDetails(dst []byte, prefix string, t *dataType, fallback json.RawMessage) []byte {
	if t.version > 0 {
		dst = strconv.AppendInt(appendLabel(dst, prefix+"version"), int64(t.version), 10)
	}
	if len(t.parameters) > 0 {
		dst = append(appendLabel(dst, prefix+"parameters"), '{')
		for _, p := range t.parameters {
			dst = appendText(append(appendText(appendComma(dst), p.name), ':'), p.value)
		}
		dst = append(dst, '}')
	}
	if fallback != nil {
		dst = append(appendLabel(dst, prefix+"default"), fallback...)
	}
	return dst
}

// appendConnectSchema follows Kafka Connect's JsonConverter.
func appendConnectSchema(dst []byte, f *field) []byte {
	t := f.typ
	dst = appendText(append(dst, `{"type":`...), connectKinds[t.kind])
	switch t.kind {
	case kindArray:
		dst = appendConnectSchema(appendLabel(dst, "items"), t.element)
	case kindStruct:
		dst = append(appendLabel(dst, "fields"), '[')
		for _, member := range t.record.fields {
			if member.typ != nil {
				dst = appendConnectSchema(appendComma(dst), member)
				dst = append(appendText(appendLabel(dst[:len(dst)-1], "field"), member.name), '}')
			}
		}
		dst = append(dst, ']')
	}
	dst = strconv.AppendBool(appendLabel(dst, "optional"), f.optional)
	dst = appendDetails(appendMember(dst, "name", t.name), "", t, f.fallback)
	return append(dst, '}')
}

// avroPrinter follows Confluent's AvroConverter. It has the records printed so far, which Avro then wants by name.
type avroPrinter map[*dataType]bool

// isUnion reports whether the field's values start with the number of their branch.
func (f *field) isUnion() bool { return f.optional || len(f.earlier) > 0 }

// branches returns the places in the union of null and of the type. A default has to suit the first.
func (f *field) branches() (null, set int) {
	if f.optional && f.fallback == nil {
		return 0, 1
	}
	return 1, 0
}

func (p avroPrinter) appendUnion(dst []byte, f *field, namespace string) []byte {
	if !f.isUnion() {
		return p.appendType(dst, f.typ, f.fallback, namespace)
	}
	branches := append([]json.RawMessage{p.appendType(nil, f.typ, f.fallback, namespace)}, f.earlier...)
	if null, _ := f.branches(); f.optional {
		branches = slices.Insert(branches, null, json.RawMessage(`"null"`))
	}
	dst = append(dst, '[')
	for _, branch := range branches {
		dst = append(appendComma(dst), branch...)
	}
	return append(dst, ']')
}

// appendType prints a type inside a record of that namespace.
func (p avroPrinter) appendType(dst []byte, t *dataType, fallback json.RawMessage, namespace string) []byte {
	if p[t] {
		return appendText(dst, strings.TrimPrefix(t.name, namespace+"."))
	}
	start := len(dst)
	dst = appendText(append(dst, `{"type":`...), avroKinds[t.kind])
	bare := len(dst)
	switch {
	case t.kind == kindArray:
		dst = p.appendUnion(appendLabel(dst, "items"), t.element, namespace)
	case t.kind == kindStruct:
		dst = p.appendRecord(dst, t, namespace)
	case t.logical == "decimal":
		dst = strconv.AppendInt(appendLabel(dst, "scale"), int64(t.scale), 10)
		dst = strconv.AppendInt(appendLabel(dst, "precision"), int64(t.precision), 10)
	}
	dst = appendMember(appendDetails(dst, "connect.", t, fallback), "connect.name", t.name)
	if t.kind == kindInt16 {
		dst = appendMember(dst, "connect.type", "int16")
	}
	dst = appendMember(dst, "logicalType", t.logical)
	if len(dst) == bare {
		return appendText(dst[:start], avroKinds[t.kind])
	}
	return append(dst, '}')
}

func (p avroPrinter) appendRecord(dst []byte, t *dataType, outer string) []byte {
	p[t] = true
	dot := strings.LastIndexByte(t.name, '.')
	namespace := t.name[:dot]
	dst = appendMember(dst, "name", t.name[dot+1:])
	if namespace != outer {
		dst = appendMember(dst, "namespace", namespace)
	}
	dst = append(appendLabel(dst, "fields"), '[')
	for _, f := range t.record.fields {
		if f.typ == nil {
			continue
		}
		dst = appendText(append(appendComma(dst), `{"name":`...), f.name)
		dst = p.appendUnion(appendLabel(dst, "type"), f, namespace)
		switch {
		case f.fallback != nil:
			dst = append(appendLabel(dst, "default"), f.fallback...)
		case f.optional:
			dst = append(appendLabel(dst, "default"), "null"...)
		}
		dst = append(dst, '}')
	}
	return append(dst, ']')
}
